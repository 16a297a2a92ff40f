"""The pages in real Chromium, with the testbed's sshd and Slurm behind them."""

from pathlib import Path

from playwright.sync_api import expect

from tests.testbed import until
from tests.web.browser import click, expect_status, open_run
from tests.web.servers import PASSWORD, PRIVATE, SECRET, Client, gated, gathering, one_rule, starts

LABELS = {
    "id": "Id",
    "ssh_host": "Host",
    "ssh_port": "Port",
    "ssh_user": "User",
    "ssh_key": "Key file",
    "known_hosts": "Known hosts file",
    "remote_dir": "Remote folder",
    "gridflow_path": "Path of gridflow",
}


def start_gated_run(page, server, cluster, gate):
    with Client(server.address, server.token) as api:
        api.ok("POST", "/api/clusters", json=cluster)
    page.goto(server.link)
    click(page, "New run")
    page.get_by_label("Rule file").fill(gated(gate))
    click(page, "Start run")
    expect_status(page, "running")
    until(lambda: starts(gate))


def test_register_probe_run_on_slurm_and_preview(page, command, cluster, tmp_path):
    page.goto(command().link)
    click(page, "Clusters", "link")
    click(page, "Add cluster")
    for key, label in LABELS.items():
        page.get_by_label(label, exact=True).fill(str(cluster[key]))
    click(page, "Save")
    click(page, "Probe")
    expect(page.locator(".problems li.good")).to_have_count(5)
    expect(page.locator(".problems li").last).to_contain_text("slurm")

    (tmp_path / "project/profiles").mkdir(parents=True)
    (tmp_path / "project/profiles/quick.toml").write_text(
        "[cluster]\nbackend='slurm'\npartition='short'\nwalltime='5m'"
    )
    (tmp_path / "project/genes.txt").write_text("TP53\n")
    shell = 'printf "gene\\tqueue\\tjob\\n$(cat {input})\\t$SLURM_JOB_PARTITION\\t$SLURM_JOB_ID\\n" > {output}'
    rule_file = one_rule(shell, "where.tsv") + "input = ['genes.txt']\nmemory = '1G'\n"
    (tmp_path / "project/genes.oxoflow").write_text(rule_file.replace("1G", "1GB"))
    click(page, "Runs", "link")
    click(page, "New run")
    page.get_by_label("Add a folder").set_input_files(tmp_path / "project")
    page.get_by_label("Profile", exact=True).select_option("quick")
    page.get_by_label("Execute on cluster").select_option("testbed")
    click(page, "Validate")
    expect(page.locator("#problems .bad")).to_contain_text("1G")
    page.get_by_label("Rule file").fill(rule_file)
    click(page, "Start run")
    expect_status(page, "completed")
    expect(page.locator(".graph .node.good")).to_contain_text("only")
    job = page.locator("#view td.code").inner_text().strip()

    click(page, "Results", "link")
    click(page, "where.tsv", "link")
    expect(page.locator("#preview td")).to_have_text(["TP53", "short", job])
    click(page, "Report", "link")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("only")


def test_cancel_empties_the_queue(page, command, cluster, gate, queued):
    start_gated_run(page, command(), cluster, gate)
    (job,) = queued()
    expect(page.locator("#view")).to_contain_text(job)
    expect(page.locator(".graph .node.busy")).to_contain_text("first")
    click(page, "Cancel run")
    expect_status(page, "cancelled")
    assert (queued(), starts(gate)) == ([], ["first"])


def test_a_run_outlives_a_restart_of_the_server(page, command, cluster, gate, queued):
    server = command()
    start_gated_run(page, server, cluster, gate)
    jobs = queued()
    server.kill()
    expect(page.locator("#offline")).to_be_visible()
    command(port=server.port)
    expect(page.locator("#offline")).to_be_hidden()
    assert (len(jobs), queued()) == (1, jobs)
    gate.touch()
    expect_status(page, "completed")
    assert starts(gate) == ["first", "second"]
    click(page, "Results", "link")
    click(page, "second.txt", "link")
    expect(page.locator("#preview")).to_have_text("one one")


def test_free_keeps_the_only_copy_and_delete_names_it_before_it_asks(page, answers, serve, login_node, room):
    server = serve(clusters=[login_node])
    room(500_000)
    shell = "head -c 1000000 /dev/zero > {output}; echo small > small.txt"
    server.owner().ended(run := server.owner().new_run(one_rule(shell, "large.bin"), cluster_id="testbed"))
    (there,) = Path(login_node["remote_dir"], "runs").iterdir()
    open_run(page, server, run)
    click(page, "Free cluster space")
    expect(page.locator("#actions")).to_contain_text("Cluster space freed")
    assert "stay on the cluster:\nlarge.bin\n" in answers.questions[0]
    assert [path.name for path in there.iterdir()] == ["large.bin"]

    click(page, "Results", "link")
    expect(page.locator("#view tr", has_text="large.bin")).to_contain_text("not fetched")
    expect(page.locator("#view a")).to_have_count(0)
    expect(page.locator("#not-fetched")).to_contain_text("Only on the cluster: large.bin.")
    answers.agrees = False
    click(page, "Delete")
    until(lambda: page.title() and len(answers.questions) == 2)
    assert "it will be lost:\nlarge.bin\n\nDelete this run" in answers.questions[1]
    assert (there / "large.bin").exists()
    answers.agrees = True
    click(page, "Delete")
    page.wait_for_url(f"{server.address}/")
    assert not there.exists()


def test_a_run_that_stopped_for_leftovers_offers_to_remove_them(page, answers, serve, login_node):
    api = (server := serve(clusters=[login_node])).owner()
    api.ended(run := api.new_run(gathering("a", "b"), cluster_id="testbed"))
    api.ok("PUT", f"{run}/files?path=main.oxoflow", content=gathering("a"))
    open_run(page, server, run)
    expect(page.locator("#leftovers")).to_have_count(0)
    click(page, "Resume")
    click(page, "Remove leftovers")
    expect(page.locator("#leftovers")).to_contain_text("Leftovers removed")
    assert "each/b/name.txt" in answers.questions[0]
    click(page, "Resume")
    expect(page.locator("#status")).to_have_text("completed")
    assert api.get(f"{run}/files?path=all.txt").text == "a\n"


def test_a_restarted_server_asks_for_a_sensitive_value(page, serve):
    run = serve().owner().new_run(PRIVATE, config={"token": "forgotten"}, draft=True)
    server = serve()
    open_run(page, server, run)
    click(page, "Start run")
    page.get_by_label("token").fill(SECRET)
    click(page, "Run")
    expect_status(page, "completed")
    assert (server.folder(run) / "out.txt").read_text() == f"{SECRET[::-1]}\n"
    assert SECRET not in page.content()


def test_an_admin_signs_in_and_what_users_name_stays_text(page, team):
    markup = "<img src=x onerror=alert(1)>"
    run = team.user("user").new_run(markup, cluster_id="hpc", draft=True, name=markup, files={f"{markup}.html": markup})
    team.user("admin", admin=True)
    page.goto(team.address)
    page.get_by_label("Name").fill("admin")
    page.get_by_label("Password").fill("wrong")
    click(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("Wrong name or password.")
    page.get_by_label("Password").fill(PASSWORD)
    click(page, "Sign in")
    click(page, markup, "link")
    click(page, "Files", "link")
    click(page, f"{markup}.html", "link")
    expect(page.locator("#preview")).to_have_text(markup)
    click(page, "Edit rule file")
    expect(page.get_by_label("Rule file", exact=True)).to_have_value(markup)
    page.get_by_label("Rule file", exact=True).fill("# edited")
    click(page, "Save")
    expect(page.locator("#edit [role=status]")).to_have_text("Saved.")
    assert Path(team.folder(run), "main.oxoflow").read_text() == "# edited"

    page.goto(f"{team.address}/account")
    page.get_by_label("What it is for").fill(markup)
    click(page, "Make a token")
    expect(page.locator("#tokens")).to_contain_text(markup)
    assert team.client(page.locator("output").inner_text()).ok("GET", "/api/me")["name"] == "admin"
    click(page, "Sign out")
    page.get_by_role("heading", name="Sign in").wait_for()
    expect(page.get_by_role("heading")).to_have_text("Sign in")
