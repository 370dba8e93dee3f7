"""The page at /ui in headless Chromium. What it shows is held against the same calls over gRPC."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sample_images import encoded, picture
from serving import PATIENCE, Server, cosines

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;'
ODD_NAME = "<i>tagger"
LINES = ["the cat sat", MARKUP, "Zoë 東京 😀"]
IMAGES = [encoded(picture(60, 40, seed), kind) for seed, kind in enumerate(["PNG", "JPEG", "WEBP"])]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    named = os.environ.get("FUSELINE_TEST_BROWSER")
    names = [named] if named else ["chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        (pytest.fail if named else pytest.skip)(f"found none of {names}; see FUSELINE_TEST_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-proxy-server"])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    import random_checkpoints
    import task_checkpoints as write
    import transformers

    root = tmp_path_factory.mktemp("page-models")
    scorer, tagger = (
        transformers.AutoModelForSequenceClassification,
        transformers.AutoModelForTokenClassification,
    )
    write.write_clip(root / "clip")
    write.write_instructed(root / "prompted")
    write.write_encoder(root / "splade", transformers.AutoModelForMaskedLM)
    write.write_encoder(root / "reranker", scorer, labels=["fit"])
    write.write_encoder(root / "classifier", scorer, labels=["calm", MARKUP])
    write.write_encoder(root / ODD_NAME, tagger, labels=["O", f"B-{MARKUP}", "B-PER"])
    random_checkpoints.write_vit(root / "vit", random_checkpoints.TINY, labels=50)
    write.write_generator(root / "t5")
    return root


@pytest.fixture(scope="module")
def server(bin_dir, folders):
    config = folders / "server.json"
    config.write_text(json.dumps({"models": [{"model": str(folders / "splade"), "pooling": "splade"}]}))
    models = [folders / name for name in ("clip", "prompted", "reranker", "classifier", ODD_NAME, "vit")]
    with Server(bin_dir / "fuseline", *models, "--config", config, "--threads", 1) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def tab(browser):
    """A blank page. Afterwards no script may have thrown, and the policy may have refused nothing."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        yield page
        assert faults == []


@pytest.fixture
def page(tab, server):
    tab.goto(f"{server.url}/ui")
    expect(tab.locator("#workspace")).to_be_visible()
    return tab


def choose(page, model, task=None):
    page.get_by_role("radio", name=re.compile(f"^{model} ")).check()
    if task:
        page.get_by_role("radio", name=task, exact=True).check()


def run(page, text=None):
    if text is not None:
        page.locator("#text").fill(text)
    page.get_by_role("button", name="Run").click()
    return await_result(page)


def await_result(page):
    expect(page.locator("#result:not(:empty), #error:not(:empty)")).to_be_visible()
    return page.locator("#error").text_content()


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def scores(page):
    return [float(data.get_attribute("value")) for data in page.locator("#result data").all()]


def assert_similarities(page, vectors):
    expected = [float(cosines(a, b)) for a in vectors for b in vectors]
    np.testing.assert_allclose([float(cell) for cell in texts(page, "#result td")], expected, atol=0.00501)


def send_file(page, how, name, contents):
    """Drops or pastes it."""
    script = """([how, name, bytes]) => {
      const data = new DataTransfer();
      data.items.add(new File([new Uint8Array(bytes)], name));
      const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
      return !document.body.dispatchEvent(new (how === "drop" ? DragEvent : ClipboardEvent)(how, options));
    }"""
    assert page.evaluate(script, [how, name, list(contents)]), "the browser would have opened the file"


@pytest.mark.parametrize("path", ["/ui", "/ui/"])
def test_lists_the_models_and_loads_only_from_the_server(tab, server, client, path):
    responses = []
    tab.on("response", lambda response: responses.append(response))
    policy = tab.goto(server.url + path).headers["content-security-policy"]
    expect(tab.locator("#models strong")).to_have_text(list(client.models()))
    expect(tab.locator("#devices")).to_contain_text(server.samples("fuseline_device_info")[0][0]["name"])
    card = tab.locator("#models .choice", has_text="classifier")
    assert texts(card, ".note span") == ["bert in fp32", "2 labels", "up to 66 tokens"]
    assert f"Try it at {server.url}/ui," in server.log
    assert [r.url for r in responses if r.status != 200 or not r.url.startswith(f"{server.url}/")] == []
    assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|\*|http|data:", policy)


def test_shows_generated_text_as_it_comes(tab, bin_dir, folders):
    flags = [folders / "t5", "--threads", 1, "--drain-timeout", 0]
    with Server(bin_dir / "fuseline", *flags, "--max-new-tokens", 20) as server, server.client() as client:
        tab.goto(f"{server.url}/ui")
        assert run(tab, "\n".join(LINES)) == ""
        expect(tab.locator("#status")).to_contain_text("60 tokens in")
        assert texts(tab, ".generation bdi") == LINES
        assert texts(tab, ".generation p") == [one.text for one in client.call("Generate", LINES).outputs]
        expect(tab.get_by_text("Stopped at 20 tokens.")).to_have_count(3)
    with Server(bin_dir / "fuseline", *flags, "--max-new-tokens", 60_000) as server:
        tab.goto(f"{server.url}/ui")
        assert run(tab, "a") == ""
        expect(tab.locator('.generation p[aria-busy="true"]')).not_to_be_empty()
    expect(tab.locator("#error")).to_contain_text("unavailable: ")


def test_shows_an_image_beside_what_an_autoencoder_makes_of_it(tab, bin_dir, tmp_path):
    from task_checkpoints import write_autoencoder

    write_autoencoder(tmp_path / "vae")
    with Server(bin_dir / "fuseline", tmp_path / "vae", "--max-vae-pixels", 4096) as server:
        tab.goto(f"{server.url}/ui")
        expect(tab.locator("#models")).to_contain_text("up to 4,096 pixels")
        send_file(tab, "drop", MARKUP, encoded(picture(62, 40), "PNG"))
        assert run(tab) == ""
        assert texts(tab, "figcaption") == [MARKUP, "From latents of 4 \u00d7 10 \u00d7 15"]
        expect(tab.get_by_alt_text("The decoded image")).to_have_js_property("naturalWidth", 60)


def test_works_behind_a_proxy_that_strips_a_prefix(tab, server):
    def forward(route):
        if "/prefix/" not in route.request.url:
            return route.fulfill(status=404)
        return route.continue_(url=route.request.url.replace("/prefix", ""))

    tab.route("**/*", forward)
    tab.goto(f"{server.url}/prefix/ui/")
    assert run(tab) == ""
    expect(tab.locator(".kernels")).to_be_visible()


def test_the_browser_refuses_to_make_markup_of_a_string(browser, server):
    with browser.new_page() as page:
        page.goto(f"{server.url}/ui")
        attempt = "() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.message; } }"
        assert "TrustedHTML" in page.evaluate(attempt)


def test_embeds_lines_and_images_however_they_come(page, client):
    choose(page, "clip")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose images").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": IMAGES[0]})
    send_file(page, "drop", MARKUP, IMAGES[1])
    send_file(page, "paste", "c", IMAGES[2])
    assert run(page, "\n \n".join(LINES) + "\n") == ""
    assert texts(page, "#result bdi") == [*LINES, "a.png", MARKUP, "c"]
    assert_similarities(page, client.embed(LINES + IMAGES, model="clip"))
    for thumbnail in page.locator("img.thumbnail").all():
        expect(thumbnail).to_have_js_property("naturalWidth", 60)

    page.get_by_role("button", name="Remove a.png").click()
    assert run(page, "") == ""
    assert_similarities(page, client.embed(IMAGES[1:], model="clip"))


def test_compares_only_the_first_of_many_lines_and_says_so(page, client):
    lines = [f"the {'cat ' * i}" for i in range(13)]
    choose(page, "clip")
    run(page, "\n".join(lines))
    assert_similarities(page, client.embed(lines[:12], model="clip"))
    expect(page.locator("#result")).to_contain_text("for the first 12 inputs")


def test_compares_sparse_vectors(page, client):
    choose(page, "splade")
    run(page, "\n".join(LINES))
    assert_similarities(page, client.embed(LINES, model="splade", output="EMBED_OUTPUT_DENSE"))


def test_offers_the_models_prompts(page, client):
    choose(page, "prompted", "Tokenize")
    for label, name in {"Default (document)": None, "query": "query", "None": ""}.items():
        page.locator("#prompt").select_option(label=label)
        run(page, "the cat")
        (expected,) = client.call("Tokenize", ["the cat"], model="prompted", prompt_name=name).tokenizations
        assert texts(page, ".tokens bdi") == [token.text for token in expected.tokens]
        assert texts(page, ".tokens .note") == [str(token.id) for token in expected.tokens]


def test_reranks_and_says_what_was_cut(page, client):
    lines = [*LINES, "dog " * 100]
    choose(page, "reranker")
    page.get_by_label("Query").fill("where is the cat")
    run(page, "\n".join(lines))
    ranks = client.call("Rerank", lines, query="where is the cat", model="reranker").ranks
    assert texts(page, "#result bdi") == [lines[rank.index] for rank in ranks]
    assert scores(page) == pytest.approx([rank.score for rank in ranks])
    expect(page.get_by_role("status")).to_contain_text("1 input cut to 66 tokens")


@pytest.mark.parametrize(
    ("model", "value"), [("classifier", MARKUP), ("vit", IMAGES[1])], ids=["text", "image"]
)
def test_classifies(page, client, model, value):
    choose(page, model)
    if model == "vit":
        assert run(page) == "Choose an image first."
        send_file(page, "drop", MARKUP, value)
    run(page, None if model == "vit" else value)
    (expected,) = client.call("Classify", [value], model=model, top_k=5).classifications
    assert texts(page, "#result bdi") == [MARKUP, *(score.label for score in expected.scores)]
    assert scores(page) == pytest.approx([score.score for score in expected.scores])


def test_highlights_the_right_spans_after_emoji(page, client):
    text = f"😀😀 the cat sat\non 👩‍💻 a {MARKUP} dog  in Paris "
    choose(page, ODD_NAME)
    run(page, text)
    entities = client.call("Tag", [text]).taggings[0].entities
    assert len(entities) > 2 and MARKUP in [entity.label for entity in entities]
    assert texts(page, "mark > span") == [entity.text for entity in entities]
    assert texts(page, "mark > bdi") == [entity.label for entity in entities]
    page.locator("mark > bdi").evaluate_all("labels => labels.forEach(label => label.remove())")
    assert texts(page, ".tagged") == [text]


def test_shows_the_servers_error_and_goes_on(page, client):
    choose(page, "vit")
    send_file(page, "drop", "notes.txt", b"not an image")
    failure = client.start("Classify", [b"not an image"], model="vit").exception()
    assert run(page) == f"invalid_argument: {failure.details()}"
    choose(page, "classifier")
    assert run(page) == ""
    choose(page, "reranker")
    send_file(page, "drop", "a.png", IMAGES[0])
    expect(page.locator("#error")).to_have_text("This model and task take no images.")


def test_shows_a_proxys_error_as_text(page):
    page.route("**/Embed", lambda route: route.fulfill(status=502, content_type="text/html", body=MARKUP))
    choose(page, "clip")
    assert run(page) == f"HTTP 502: {MARKUP}"


def test_choosing_another_model_drops_the_call_under_way(page):
    page.route("**/Embed", lambda route: None)  # It never answers.
    choose(page, "clip")
    with page.expect_request("**/Embed"):
        page.get_by_role("button", name="Run").click()
    with page.expect_event("requestfailed"):
        choose(page, "reranker")
    assert texts(page, "#status, #error, #result") == ["", "", ""]


def test_charts_the_chosen_models_kernels(page, server):
    choose(page, ODD_NAME)
    run(page)
    series = server.samples("fuseline_kernel_duration_seconds_sum", model=ODD_NAME)
    seconds, names = zip(*sorted(((value, labels["kernel"]) for labels, value in series), reverse=True))
    shares = [f"{value / sum(seconds):.1%}" for value in seconds]
    expect(page.locator(".kernels td:nth-child(3)")).to_have_text(shares)
    expect(page.locator(".kernels th[scope=row]")).to_have_text(list(names))
    widths = page.locator(".kernels .bar").evaluate_all(
        "bars => bars.map(bar => parseFloat(getComputedStyle(bar, '::before').width) / bar.offsetWidth)"
    )
    np.testing.assert_allclose(widths, np.array(seconds) / seconds[0], atol=0.02)


def test_works_by_keyboard_alone(page, client):
    page.keyboard.press("Tab")
    for _ in range(list(client.models()).index("classifier")):
        page.keyboard.press("ArrowDown")
    for key in ("Tab", "ArrowRight", "Tab", "Control+A", "a", "Control+Enter"):
        page.keyboard.press(key)
    await_result(page)
    assert texts(page, ".tokens bdi") == ["[CLS]", "a", "[SEP]"]
    expect(page.locator("#text")).to_be_focused()


def test_fits_a_phone_and_follows_its_colours(page):
    page.set_viewport_size({"width": 320, "height": 640})
    for model in ("clip", "reranker", "classifier", ODD_NAME):
        choose(page, model)
        run(page, "\n".join(["x" * 200, *LINES * 3]))
        expect(page.locator(".kernels")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    for scheme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", paper)[0]) > 128) == is_light


def test_asks_for_the_key_and_says_when_the_server_is_gone(tab, bin_dir, folders):
    key = "s3cret/+="
    with Server(bin_dir / "fuseline", folders / "classifier", "--api-key", key) as server:
        tab.goto(f"{server.url}/ui")
        field = tab.get_by_label("API key")
        expect(field).to_be_focused()
        expect(tab.locator("#connect-error")).to_be_hidden()
        field.fill("wröng 鍵")
        with tab.expect_response("**/ListModels") as refused:
            field.press("Enter")
        expect(tab.locator("#connect-error")).to_contain_text(refused.value.json()["message"])
        field.fill(f" {key} ")
        field.press("Enter")
        expect(tab.locator("#kernels-note")).to_contain_text("classifier has not run yet")
        assert run(tab) == ""
        expect(tab.locator(".kernels")).to_be_visible()
        assert tab.url == f"{server.url}/ui" and tab.context.storage_state() == {"cookies": [], "origins": []}
    assert run(tab).startswith("No answer from the server")
