from jobs import training
from recording import BASE, EARLIER, GIB, MIB, Recording

FIRST_LINE = 32  # pixels from the top of the map


def test_sorts_by_each_column(report, tmp_path):
    shown = report(training().save(tmp_path / "job"))
    by_bytes = ["model.py:10", "layer.py:20", "layer.py:21", "train.py:99"]
    assert [site for _, site in shown.rows()] == by_bytes
    assert [cells[4] for cells in shown.cells()] == ["45.7%", "31.4%", "22.9%", "<0.1%"]
    shown.page.click("th.bytes button")
    assert [site for _, site in shown.rows()] == by_bytes[::-1]
    shown.page.click("th.blocks button")
    assert [blocks for _, blocks in shown.rows().values()] == [4, 2, 1, 1]
    shown.press("th.site button", "Enter")
    assert [site for _, site in shown.rows()] == sorted(by_bytes)
    shown.press("th.tag button", "Enter", "Enter")
    assert [tag for tag, _ in shown.rows()] == ["weights", "loss", "activations", "activations"]
    assert shown.page.get_attribute("th.tag", "aria-sort") == "descending"


def test_filters_and_groups(report, tmp_path):
    shown = report(training().save(tmp_path / "job"))
    shown.page.fill("#filter", "LAYER.py")
    assert list(shown.rows()) == [("activations", "layer.py:20"), ("activations", "layer.py:21")]
    assert "2 of 4 rows: 38.00 MiB in 6 blocks" in shown.text("#table-summary")
    shown.page.fill("#filter", ".*")
    assert not shown.rows()
    shown.page.fill("#filter", "")
    shown.page.select_option("#grouping", "tag")
    assert list(shown.rows().values()) == [(38 * MIB, 6), (32 * MIB, 1), (1024, 1)]
    shown.page.select_option("#state", label="Held")
    assert shown.rows() == {("bucket", "ddp.py:7"): (8 * MIB, 1)}


def test_blocks_with_no_names_go_by_size(report, tmp_path):
    job = Recording()
    for block, size in enumerate([MIB, 5 * MIB, MIB, 1000, MIB]):
        job.allocate(BASE + block * GIB, size)
    shown = report(job.save(tmp_path / "job"))
    assert shown.page.locator("#table tbody tr").all_inner_texts() == [
        "5.00 MiB (5,242,880 bytes)\t5.00 MiB\t1\t62.5%",
        "1.00 MiB (1,048,576 bytes)\t3.00 MiB\t3\t37.5%",
        "1.00 KiB (1,024 bytes)\t1.00 KiB\t1\t<0.1%",
    ]
    shown.press("#map-window", "ArrowRight", "Enter")
    assert shown.text('tr[aria-current="true"] .blocks') == "3"


def test_shows_more_rows_on_request(report, tmp_path):
    job = Recording()
    for block in range(250):
        job.allocate(BASE + block * MIB, 512 * (block + 1), f"tag {block}", "a.py:1")
    shown = report(job.save(tmp_path / "job"))
    assert len(shown.rows()) == 100
    shown.page.click("#more")
    assert shown.rows() == job.rows()


def test_the_map_tells_of_the_block_under_the_pointer(report, tmp_path):
    job = training()
    shown = report(job.save(tmp_path / "job"))
    shown.page.mouse.move(*shown.place("#map", 0.5, FIRST_LINE))
    age = job.peak - 4
    assert shown.tip() == {
        "": "Live block",
        "Size": "32.00 MiB (33,554,432 bytes)",
        "Tag": "weights",
        "Site": "model.py:10",
        "Pool": "Compute pool",
        "Stream": "1",
        "Address": hex(BASE),
        "Age": f"{age}.00 ms, {age} events",
    }


def test_the_map_folds_gaps_and_shows_each_state_to_scale(report, tmp_path):
    job = Recording()
    job.map(BASE, 12 * MIB)
    job.map(BASE + 4096 * GIB, 4 * MIB)
    job.unmap(BASE + 4 * MIB, 4 * MIB)
    job.allocate(BASE + 8 * MIB, 2 * MIB)
    job.free(BASE + 8 * MIB, held=True)
    job.allocate(BASE + 4096 * GIB, 4 * MIB)
    shown = report(job.save(tmp_path / "job"))
    assert shown.text("#map-summary") == "3 ranges"
    live, held, free = (shown.pixels("#map", part)["count"] for part in ("live-0", "held-0", "cached-0"))
    assert abs(live / held - 2) < 0.05
    assert abs(free / held - 3) < 0.05
    shown.page.mouse.move(*shown.place("#map", 0.5, FIRST_LINE))
    assert shown.tip() == {
        "": "Free",
        "Size": "4.00 MiB",
        "Address": hex(BASE),
        "Range": f"4.00 MiB at {BASE:#x}",
    }


def test_the_table_and_the_map_are_linked(report, tmp_path):
    shown = report(training().save(tmp_path / "job"))
    everything = shown.pixels("#map", "live-0")["count"]
    shown.press("#table tbody tr", "ArrowDown", "Enter")
    assert abs(shown.pixels("#map", "live-0")["count"] / everything - 22 / 70) < 0.02
    shown.page.mouse.click(*shown.place("#map", 0.5, FIRST_LINE))
    assert shown.text('tr[aria-current="true"] .tag') == "weights"
    shown.page.mouse.move(0, 0)
    assert abs(shown.pixels("#map", "live-0")["count"] / everything - 32 / 70) < 0.02


def test_the_keyboard_visits_every_block_at_any_zoom(report, tmp_path):
    shown = report(training().save(tmp_path / "job"))
    shown.press("#map-window", "ArrowRight", "+", "+", "+")
    tips = [shown.tip()]
    for _ in range(8):
        shown.page.keyboard.press("ArrowRight")
        tips.append(shown.tip())
    assert [tip["Tag"] for tip in tips] == ["weights", "loss", *["activations"] * 6, "bucket"]
    assert tips[1]["Requested"] == "1,000 bytes"
    assert (tips[-1][""], tips[-1]["Stream"]) == ("Freed, but held by work or a stream", "2")
    assert shown.pixels("#map", "held-1")["count"] > 1000
    shown.page.keyboard.press("Enter")
    assert shown.text('tr[aria-current="true"] .tag') == "bucket"


def test_sizes_and_addresses_past_53_bits_are_exact(report, tmp_path):
    job, address = Recording(), (1 << 63) + (1 << 62) + 512
    job.allocate(address - 512, 512, "small", flags=EARLIER)
    job.allocate(address, (1 << 61) + 1, "huge")
    shown = report(job.save(tmp_path / "job"))
    assert shown.bytes("live") == (1 << 61) + 1024
    assert shown.rows() == job.rows()
    shown.press("#map-window", "ArrowRight")
    assert shown.tip()["Age"] == "From before the trace began"
    shown.page.keyboard.press("ArrowRight")
    assert shown.tip()["Address"] == hex(address)
    assert shown.tip()["Requested"] == f"{(1 << 61) + 1:,} bytes"


def test_many_pools_share_the_last_colour(report, tmp_path):
    job = Recording()
    for pool in range(1, 13):
        job.put("pool", pool=pool, value=3)
        job.map(BASE + pool * GIB, 4 * MIB, pool=pool)
        job.allocate(BASE + pool * GIB, MIB, pool=pool)
    shown = report(job.save(tmp_path / "job"))
    assert shown.totals() == job.totals[-1]
    assert "The last 5 pools" in shown.text("#notes")
    shown.press("#map-window", *["ArrowRight"] * 12)
    assert shown.tip()["Pool"] == "Private pool 12"
