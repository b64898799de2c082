"""Access control, tested through Flask's test client without a socket."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from flask import Flask

from dimlens.components.layout.storage import TOKEN_PATH, load_credentials
from dimlens.components.server import access, jobs
from dimlens.components.server.credentials import Credentials
from dimlens.core.errors import InputError
from dimlens.core.workspace import Workspace, get_workspace
from dimlens.pages.home import upload

TOKEN = "s3cret"
CREDENTIALS = Credentials(TOKEN)
NAVIGATION_HEADERS = {"Accept": "text/html,*/*;q=0.8"}


def make_anonymous_client(credentials=CREDENTIALS):
    server = Flask(__name__)
    access.register_access_control(server, credentials)
    for path in ("/", "/compare", "/healthz"):
        server.add_url_rule(path, path, lambda: "ok", methods=["GET", "POST"])
    server.register_blueprint(upload.routes)
    server.register_blueprint(jobs.routes)
    server.register_error_handler(InputError, lambda error: (str(error), 400))
    return server.test_client()


def make_authenticated_client():
    client = make_anonymous_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {TOKEN}"
    return client


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    monkeypatch.delenv("DIMLENS_TOKEN", raising=False)
    monkeypatch.delenv("DIMLENS_HOSTS", raising=False)


@pytest.mark.parametrize("host", ["localhost:8050", "127.0.0.1:8050", "[::1]:8050", "localhost"])
def test_loopback_names_are_served(host):
    assert make_authenticated_client().get("/", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example:8050", "[::1"])
def test_foreign_hosts_are_refused(host):
    assert make_authenticated_client().get("/", environ_overrides={"HTTP_HOST": host}).status_code == 400


@pytest.mark.parametrize("origin", ["http://other.example", "http://localhost:9999", "null", ""])
def test_foreign_origins_are_refused(origin):
    assert make_authenticated_client().put("/uploads", data=b"1", headers={"Origin": origin}).status_code == 403


def test_same_origin_is_served_without_cors_and_cannot_be_framed():
    response = make_authenticated_client().post("/", headers={"Origin": "http://localhost"})
    assert response.status_code == 200
    assert "Access-Control-Allow-Origin" not in response.headers
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_only_the_notebook_url_may_be_framed_and_only_by_loopback_origins():
    def get_frame_ancestors(url, site="cross-site"):
        response = make_authenticated_client().get(url, headers={"Sec-Fetch-Dest": "iframe", "Sec-Fetch-Site": site})
        return response.headers["Content-Security-Policy"].partition("frame-ancestors ")[2]

    assert (
        get_frame_ancestors("/")
        == get_frame_ancestors("/?frame=guess")
        == get_frame_ancestors("/", "same-site")
        == "'none'"
    )
    loopback_origins = "http://localhost:* http://127.0.0.1:*"
    assert (
        get_frame_ancestors(f"/?frame={CREDENTIALS.frame_key}")
        == get_frame_ancestors("/compare", "same-origin")
        == loopback_origins
    )


def test_token_is_required_except_for_the_health_check():
    client = make_anonymous_client()
    paths = ["/", "/?token=", "/?code=", "/?token=wrong", "/?token=é", "/assets/style.css"]
    paths += [f"/?frame={CREDENTIALS.frame_key}", f"/?token={CREDENTIALS.cookie_value}"]
    for path in paths:
        assert client.get(path).status_code == 403, path
    assert client.get("/", headers={"Authorization": "Bearer wrong"}).status_code == 403
    assert client.put("/uploads", data=b"1").status_code == 403
    assert client.get("/healthz").status_code == 200


def test_navigation_exchanges_the_token_for_a_persistent_cookie():
    client = make_anonymous_client()
    response = client.get(f"/compare?data=1&token={TOKEN}", headers=NAVIGATION_HEADERS)
    assert response.location == "/compare?data=1"
    assert TOKEN not in str(response.headers)
    cookie = client.get_cookie(CREDENTIALS.cookie_name)
    assert (cookie.http_only, cookie.same_site, cookie.max_age) == (True, "Lax", 400 * 24 * 3600)
    assert "Set-Cookie" in client.get("/compare", headers=NAVIGATION_HEADERS).headers
    assert client.get("/compare").status_code == 200


def test_sign_in_page_escapes_parameters_and_omits_secrets():
    response = make_anonymous_client().get('/?data="><script>&token=mistyped', headers=NAVIGATION_HEADERS)
    assert (response.status_code, response.mimetype) == (403, "text/html")
    assert TOKEN_PATH in response.text and "not valid" in response.text
    assert not any(text in response.text for text in ("<script>", "mistyped", TOKEN))


def test_code_is_single_use_even_if_the_first_client_is_signed_in():
    for first_client in (make_anonymous_client(), make_authenticated_client()):
        path = f"/?code={CREDENTIALS.issue_code()}"
        assert first_client.get(path).status_code == 200
        assert make_anonymous_client().get(path).status_code == 403
        assert first_client.get(path, headers=NAVIGATION_HEADERS).location == "/"


def test_expired_code_is_refused(monkeypatch):
    monkeypatch.setattr("dimlens.components.server.credentials.CODE_LIFETIME_SECONDS", -1)
    code = CREDENTIALS.issue_code()
    assert not CREDENTIALS.is_code_valid(code)
    assert make_anonymous_client().get(f"/?code={code}").status_code == 403


def test_token_is_private_persistent_and_specific_to_the_workspace(tmp_path):
    first_workspace, second_workspace = Workspace(tmp_path / "first"), Workspace(tmp_path / "second")
    with ThreadPoolExecutor(4) as pool:
        [token] = {credentials.token for credentials in pool.map(load_credentials, [first_workspace] * 4)}
    assert load_credentials(second_workspace).token != token
    assert load_credentials(second_workspace).cookie_name != load_credentials(first_workspace).cookie_name
    path = first_workspace.root / TOKEN_PATH
    assert path.read_text().strip() == token
    if os.name == "posix":
        assert [stat.S_IMODE(entry.stat().st_mode) for entry in (path, path.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("content", [b"", b"ab", b"\xff" * 48])
def test_corrupt_token_file_is_replaced(tmp_path, content):
    workspace = Workspace(tmp_path)
    (tmp_path / TOKEN_PATH).write_bytes(content)
    token = load_credentials(workspace).token
    assert len(token) == 48 and load_credentials(workspace).token == token


def test_environment_token_replaces_the_stored_token_and_its_cookie(tmp_path, monkeypatch):
    stored_credentials = load_credentials(Workspace(tmp_path))
    monkeypatch.setenv("DIMLENS_TOKEN", TOKEN)
    fixed_credentials = load_credentials(Workspace(tmp_path))
    client = make_anonymous_client(fixed_credentials)
    client.set_cookie(fixed_credentials.cookie_name, stored_credentials.cookie_value)
    assert client.get(f"/?token={stored_credentials.token}").status_code == 403
    assert client.get(f"/?token={TOKEN}").status_code == 200


def test_ip_addresses_are_served_but_names_must_be_listed(monkeypatch):
    def get_status(host):
        return make_authenticated_client().get("/", headers={"Host": host}).status_code

    assert (get_status("192.0.2.1:8050"), get_status("lab.example")) == (200, 400)
    monkeypatch.setenv("DIMLENS_HOSTS", "first.example, Lab.example")
    assert get_status("lab.example") == 200


@pytest.mark.parametrize("name", ["..", "../workspace", "/", "", "0" * 20 + "\n", ["a"], None])
def test_malformed_ids_are_refused(name):
    workspace = get_workspace()
    for lookup in (
        workspace.open_analysis,
        workspace.uploads.load_draft,
        lambda upload: workspace.uploads.get_file_path({"name": "x", "upload": upload}),
    ):
        with pytest.raises(InputError):
            lookup(name)


def test_relative_path_to_an_existing_file_is_refused():
    workspace = get_workspace()
    with pytest.raises(InputError):
        workspace.uploads.get_file_path({"name": "x", "upload": "../workspace.json"})
    with pytest.raises(InputError):
        workspace.uploads.load_draft("../workspace")
    response = make_authenticated_client().post("/jobs/status", json={"keys": ["../workspace"]})
    assert response.json["jobs"]["../workspace"]["state"] == "unknown"
    assert make_authenticated_client().post("/jobs/status", json={"tickets": []}).status_code == 400
