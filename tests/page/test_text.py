from jobs import training
from recording import BASE, MIB, Recording

# Each as it is recorded, and as the page shows it.
PLAIN = [
    "</script><script>alert(1)</script>",
    "</pre><img src=x onerror=alert(2)>",
    "<!--<script>",
    "\"'`${alert(3)}&amp;\\",
    "__proto__",
    "constructor",
    "@data@ %s%n",
    "\u5c42 \U0001f600",
]
SHOWN = {
    **{text: text for text in PLAIN},
    "a\u2028b\u202ec": "a\\u2028b\\u202ec",
    "line\nbreak\x1b[31m": "line\\x0abreak\\x1b[31m",
    "broken \udcff\udcc3": "broken \ufffd\ufffd",
}


def test_hostile_text_stays_text(report, tmp_path):
    job = Recording()
    job.put("fact", id=6, text=PLAIN[0].encode())
    for block, text in enumerate(SHOWN):
        job.allocate(BASE + block * MIB, MIB - block * 512, text, text)
    job.step("out_of_memory", size=MIB, stream=1, tag=job.name(PLAIN[1]), text=PLAIN[0].encode())
    name = "<img src=x onerror=alert(4)>\"'<!--"
    shown = report(job.save(tmp_path / name))

    assert list(shown.rows()) == [(text, text) for text in SHOWN.values()]
    assert shown.text("#trace option").startswith(name)
    assert name in shown.text("#origin")
    assert PLAIN[0] in shown.text("#origin")
    assert PLAIN[0] in shown.text("#diagnosis")
    for text in SHOWN.values():
        shown.press("#map-window", "ArrowRight")
        assert (shown.tip()["Tag"], shown.tip()["Site"]) == (text, text)
    shown.press("#timeline", "]")
    assert shown.text("#mark") == f"Out of memory: 1.00 MiB ({PLAIN[1]}) on stream 1\n{PLAIN[0]}"
    shown.page.fill("#filter", "__proto__")
    assert list(shown.rows()) == [("__proto__", "__proto__")]
    assert shown.page.locator("img, #diagnosis :not(b)").count() == 0
    assert shown.page.locator("script").count() == 2
    assert "\u2028" not in shown.path.read_text(encoding="utf-8")


def test_the_policy_allows_only_the_pages_own_script(report, tmp_path):
    shown = report(training().save(tmp_path / "job"))
    policy = shown.page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none';")
    with shown.page.expect_console_message():
        shown.page.evaluate("document.body.append(element('script', {}, 'window.ran = true'))")
    assert not shown.page.evaluate("'ran' in window")
    assert "Content Security Policy" in report.troubles.pop()
