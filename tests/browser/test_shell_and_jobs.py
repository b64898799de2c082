"""Navigation, the header, and job progress, cancellation and recovery, in Chromium."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from browser_actions import get_preview_stat, select_option, toggle_methods, wait_for_scores
from helpers import make_stored_analysis
from playwright.sync_api import expect
from servers import BlockingJob, ServerProcess

from dimlens.core.demos import DEMOS
from dimlens.core.workspace import get_workspace


def test_navigation_preserves_query_parameters_and_the_theme_persists(page, server, demo):
    key = demo.embeddings.get_ready_keys()[0]
    page.goto(f"{server.url}/paths?data={demo.dataset_id}&point=17")
    select_option(page, "Map", "pca")
    expect(page).to_have_url(re.compile(key))
    page.get_by_label("Switch between light and dark").click()
    page.get_by_role("link", name="Data", exact=True).click()
    expect(page.locator(".shell-nav [aria-current]")).to_have_text("Data")
    assert parse_qs(urlsplit(page.url).query) == {
        "data": [demo.dataset_id],
        "map": [key],
        "point": ["17"],
        "label": ["cluster"],
    }
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-mantine-color-scheme", "dark")


def test_header_reports_umap_compilation(page, server):
    page.route("**/jobs/status", lambda route: route.fulfill(json={"version": 0, "warming": True, "jobs": {}}))
    page.goto(server.url)
    expect(page.locator(".shell-status")).to_contain_text("compiling UMAP")


def test_job_can_be_canceled_after_a_reload_and_retried_after_a_kill(page, server, blocking_jobs):
    analysis = make_stored_analysis(replace(DEMOS["hepta"].load(), feature_names=["to", "be", "killed"]), ["pca"])
    [key] = analysis.entries
    state = page.locator(".job-state")
    page.goto(f"{server.url}/?data={analysis.dataset_id}")
    expect(state).to_have_text("queued")
    page.reload()
    page.get_by_role("button", name="Cancel").click()
    expect(state).to_have_text("cancelled")
    page.reload()
    page.get_by_role("button", name="Retry").click()
    expect(state).to_have_text("queued")
    with get_workspace().get_lock(f"{analysis.dataset_id}-{key}"):  # Blocks the job's projection.
        blocking_jobs[0].release()
        expect(state).to_have_text("0%")
        blocking_jobs[0].wait_for_process().kill()
        expect(page.locator(".job-message")).to_contain_text("killed")
    page.get_by_role("button", name="Retry").click()
    page.get_by_role("link", name="Compare").click()
    wait_for_scores(page)


@pytest.mark.slow
def test_run_on_local_files_with_a_token_resumes_after_a_server_restart(context, bird_csv_path, tmp_path):
    code = f"serve([{str(bird_csv_path)!r}], port=PORT, open_browser=False)"
    with ServerProcess(tmp_path / "home", tmp_path / "server.log", code, {"DIMLENS_TOKEN": "open-sesame"}) as server:
        page = context.new_page()
        assert page.goto(server.url).status == 403
        page.goto(server.sign_in_url)
        expect(get_preview_stat(page, "Points")).to_have_text("40")
        assert "token" not in page.url and not list((server.home / "uploads").glob("?" * 20))
        job_arguments = [BlockingJob(tmp_path / name, name).arguments for name in ("busy-1", "busy-2")]
        assert page.request.post(f"{server.url}/jobs/held", data=job_arguments).ok
        toggle_methods(page, "MDS", "Isomap", "t-SNE", "Balanced", "UMAP")
        page.get_by_role("button", name="Run", exact=True).click()
        expect(page.locator(".job-state")).to_have_text("queued")
        server.stop()
        expect(page.locator(".job-message")).to_contain_text("not answering")
        server.start()
        expect(page.locator(".shell-facts")).to_contain_text("exact scores", timeout=240_000)
