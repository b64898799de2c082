"""The cache of figures that are derived from stored results, used as `@cache.memoize()`.

Pass the result's key as an argument, and exclude the result itself from the cache key. None is never cached.
"""

from flask_caching import Cache

# In memory, so that nothing is unpickled from disk and a deleted dataset leaves no figure on disk.
cache = Cache(config={"CACHE_TYPE": "SimpleCache", "CACHE_THRESHOLD": 48, "CACHE_DEFAULT_TIMEOUT": 3600})
