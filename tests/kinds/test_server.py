"""Real servers, started from each side's tree and put under load."""

import json
import socket
from statistics import median

import psutil
import pytest

pytestmark = pytest.mark.posix
# Its requests sleep, so that a test costs little and its effect does not depend on the machine.
SERVER = """
import itertools, json, os, subprocess, sys, threading, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

slots, numbers, started = threading.Semaphore(8), itertools.count(), time.monotonic()

def answer(handler, body):
    with slots:
        time.sleep(0.008)
    handler.reply({"echo": body})

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({}, 200)

    def do_POST(self):
        answer(self, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def reply(self, body, status=200, **headers):
        self.start(status, "application/json", **headers)
        self.wfile.write(json.dumps(body).encode())

    def start(self, status, kind, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass

%s
ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
STREAM = """
def answer(handler, body):
    handler.start(200, "text/event-stream")
    send = lambda event: handler.wfile.write(f"data: {event}\\r\\n\\r\\n".encode())
    send(json.dumps({"id": os.getpid(), "choices": [{"delta": {"role": "assistant"}}]}))
    time.sleep(%s)
    for word in "abc":
        send(json.dumps({"id": os.getpid(), "choices": [{"delta": {"content": word}}]}))
        time.sleep(0.003)
    send("[DONE]")
"""
SOME_FAIL = """
usual = answer
def answer(handler, body):
    %s if next(numbers) %% 3 == 2 else usual(handler, body)
"""


def serving(repo, settings="", base="", head="", client="request: {json: {n: 1, text: '1'}}"):
    settings = "\n    ".join(filter(None, (client, *settings.splitlines())))
    repo.config(f"benchmarks:\n  app:\n    server: python serve.py\n    time_limit: 30s\n    {settings}")
    return repo.write("serve.py", SERVER % base).branch().write("serve.py", SERVER % head)


def verdicts(case):
    return {check["name"]: check["verdict"] for check in case["checks"]}


@pytest.mark.slow
def test_a_lock_fails_only_under_load_and_the_page_plots_both_sides(live, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
    settings = "load: {clients: [1, 8]}\nbudgets: {latency: {max_regression: 50%}, outputs: {atol: 0}}"
    serving(live, settings, head="slots = threading.Lock()")
    run = live.check("--time-limit", "60s", "--html", live.root.parent / "page.html")
    alone, crowd = run.result["cases"]
    assert (alone["name"], crowd["name"], crowd["load"]) == ("app[clients=1]", "app[clients=8]", {"clients": 8})
    assert alone["verdict"] != "fail" and verdicts(crowd) == {
        "latency": "fail",
        "throughput": "fail",
        "outputs": "pass",
    }
    assert [each["name"] for each in crowd["outputs"]] == ["echo.n", "echo.text"]
    assert all(each["throughput"] <= 130 for each in crowd["samples"]["head"])
    assert (live.root.parent / "page.html").read_text().count("] at the head: ") == 2


@pytest.mark.slow
def test_the_first_item_of_a_stream_is_the_first_with_text(live):
    settings = "load: {rate: 200/s}\nbudgets: {first_item: {max_regression: 50%}}"
    run = serving(live, settings, STREAM % 0.002, STREAM % 0.06).check()
    assert verdicts(run.case)["first_item"] == "fail" and "Outputs are equal" in run.out, run
    assert all(each["first_item_us"] > 60_000 for each in run.case["samples"]["head"])


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ("handler.reply('busy', 503)", 'POST /: the server answered 503 Service Unavailable: "busy"'),
        ("handler.reply({'detail': 'busy'})", "unlike the first reply, this one lacks echo"),
        ("None", "POST /: ServerDisconnectedError"),
        ("handler.reply({}, 307, Location='http://127.0.0.1:9/')", "the server redirects to http://127.0.0.1:9/"),
        ("(print('out of memory', flush=True), os._exit(3))", "exited with status 3. Its last output:\nout of memory"),
    ],
)
def test_a_failed_request_is_an_error(live, reply, said):
    run = serving(live, "load: {clients: 4}", head=SOME_FAIL % reply).check()
    assert run.status == 2 and "at the head" in run.case["error"] and said in run.case["error"], run


@pytest.mark.slow
def test_a_stream_whose_items_now_all_come_at_its_end_fails_by_default(live):
    base = STREAM.replace('    send("[DONE]")', '    time.sleep(0.06)\n    send("[DONE]")') % 0
    run = serving(live, "load: {clients: 4}", base, STREAM % 0.06).check()
    assert (run.status, verdicts(run.case)["first_item"]) == (1, "fail"), run


@pytest.mark.slow
def test_a_quick_request_of_a_list_is_judged_on_its_own_and_so_is_its_recording(live):
    client = "request: [{json: 1}, {json: 1}, {path: /status}]\n    sources: [serve.py]\n    load: {clients: 3}"
    serving(live, client=client).git("checkout", "--quiet", "main")
    assert live.run("update", "--time-limit", "1ms").status == 0
    live.branch("slower").write("serve.py", SERVER % "Handler.do_GET = lambda h: (time.sleep(0.03), h.reply({}))")
    for mode in ("paired", "stored"):
        run = live.check("--mode", mode, "--time-limit", "1ms")
        assert verdicts(run.case)["latency /status"] == "fail" and "latency /" in verdicts(run.case), run


KEPT = """
Handler.protocol_version = "HTTP/1.1"
Handler.disable_nagle_algorithm = True
def get(handler):
    handler.served = getattr(handler, "served", 0) + 1
    time.sleep(0.004)
    if handler.served > 1:
        %s
    handler.start(200, "text/event-stream", **{"Content-Length": "9"})
    handler.wfile.write(b"data: a\\n\\n")
Handler.do_GET = get
"""


@pytest.mark.slow
def test_a_connection_is_kept_for_the_next_stream(live):
    run = serving(live, "", KEPT % "pass", KEPT % "time.sleep(0.03)", "request: {}").check("--time-limit", "1ms")
    assert verdicts(run.case)["latency"] == "fail", run


def test_a_get_whose_connection_breaks_is_not_sent_again(live):
    drop = "return setattr(handler, 'close_connection', True)"
    run = serving(live, "", KEPT % "pass", KEPT % drop, "request: {}").check()
    assert run.status == 2 and "GET /: ServerDisconnectedError" in run.case["error"], run


CACHING = """
seen = set()
def answer(handler, body):
    usage = {"prompt_tokens": 9, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 8 * (body in seen)}}
    time.sleep(0.004 if body in seen else %s)
    seen.add(body)
    handler.reply({"choices": [], "usage": usage})
"""


@pytest.mark.slow
@pytest.mark.parametrize(("prompt", "status", "said"), [("Hello", 2, "Put {n} at the"), ("{n} Hello", 1, "FAIL")])
def test_a_cached_prompt_does_not_pass_and_a_number_makes_each_one_new(live, prompt, status, said):
    client = f"request: {{json: '{prompt}'}}\n    load: {{clients: 4}}"
    run = serving(live, "", CACHING % 0.005, CACHING % 0.03, client).check("--time-limit", "1ms")
    assert run.status == status and said in run.out, run


@pytest.mark.slow
def test_a_slower_first_request_fails_though_a_cache_answers_all_later_ones_and_does_not_say_so(live):
    silent = CACHING.replace(', "usage": usage', "")
    run = serving(live, "", silent % 0.03, silent % 0.3, "request: {json: Hello}").check("--time-limit", "1ms")
    assert verdicts(run.case)["first_call"] == "fail", run


@pytest.mark.slow
def test_a_server_that_keeps_memory_for_each_request_fails_its_memory_budget(live):
    leak = "kept = []\nusual = answer\nanswer = lambda *request: (kept.append(b'x' * 200_000), usual(*request))"
    run = serving(live, "load: {clients: 2}\nbudgets: {memory: {max: 9GB}}", head=leak).check("--time-limit", "1ms")
    assert verdicts(run.case).get("memory_growth") == "fail", run


@pytest.mark.slow
@pytest.mark.slow
def test_a_servers_new_cache_that_soon_fills_is_no_leak(live):
    cache = "kept, usual = [], answer\nanswer = lambda *a: (len(kept) < 40 and kept.append(b'x' * 200_000), usual(*a))"
    settings = "load: {clients: 2}\nbudgets: {memory: {max: 9GB}, latency: {max_regression: 900%}}"
    run = serving(live, settings, head=cache).check("--time-limit", "1ms")
    assert run.status == 0 and "memory_growth" not in verdicts(run.case), run


@pytest.mark.slow
def test_one_route_that_closes_its_connection_leaves_the_others_kept(live):
    closes = "Handler.do_POST = lambda h: (h.rfile.read(1), h.reply({}, Connection='close'))"
    client = "request: [{path: /kept}, {json: 1}]"
    run = serving(live, "", KEPT % "pass" + closes, KEPT % "time.sleep(0.05)" + closes, client).check(
        "--time-limit", "1ms"
    )
    assert verdicts(run.case)["latency /kept"] == "fail", run


@pytest.mark.parametrize("delay", [0, 0.06])
def test_a_server_may_close_each_connection_without_saying_so(live, delay):
    closing = (KEPT % "pass").replace("text/event-stream", "text/plain")
    closing += f"Handler.handle = lambda handler: (handler.handle_one_request(), time.sleep({delay}))"
    run = serving(live, "", closing, closing, "request: {}").check("--time-limit", "1ms")
    assert run.status != 2, run


def test_a_stream_that_is_cut_short_is_an_error(live):
    head = (STREAM % 0).replace('    send("[DONE]")', '    next(numbers) or send("[DONE]")')
    run = serving(live, "", STREAM % 0, head).check()
    assert run.status == 2 and "this one lacks a closing event" in run.case["error"], run


@pytest.mark.slow
def test_a_request_that_is_never_answered_is_named(live):
    run = serving(live, "timeout: 3s", head=SOME_FAIL % "time.sleep(60)").check()
    assert run.status == 2 and "POST /: there was no whole reply within 3 s" in run.case["error"], run


def test_sizes_are_filled_into_a_request(live):
    head = "answer = lambda handler, body: handler.reply([handler.path, body], 400)"
    run = serving(live, "dims: {n: 7}", head=head, client="request: {path: '/{n}', json: ['{n}', 'a{n}']}").check()
    assert '["/7", [7, "a7"]]' in run.case["error"], run


@pytest.mark.slow
def test_failures_that_are_allowed_have_a_budget(live):
    settings = "load: {clients: 4}\nbudgets: {errors: {max: 5%}}"
    run = serving(live, settings, head=SOME_FAIL % "handler.reply('busy', 503)").check("--time-limit", "1ms")
    assert (run.status, verdicts(run.case)["errors max"]) == (1, "fail"), run
    assert all(each["latency_us"] > 8000 for each in run.case["samples"]["head"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "said"),
    [
        ("sys.exit('no model')", "the server exited with status 1. Its last output:\nno model"),
        ("Handler.do_GET = lambda self: self.reply({}, 503)", "not ready after 3 s: / answered 503"),
        ("os.environ['PORT'] = '0'", "Have it take its port from {port} or $PORT"),
    ],
)
def test_a_server_that_is_never_ready_is_an_error(live, head, said):
    run = serving(live, "timeout: 3s", head=head).check()
    assert run.status == 2 and said in run.case["error"], run


@pytest.mark.slow
def test_start_memory_and_processor_time_are_the_servers_and_its_children_end(live, tmp_path):
    child = f"held = b'x' * 100_000_000; print(flush=True); import time; time.sleep(60)  # {tmp_path}"
    head = f"subprocess.Popen([sys.executable, '-Sc', {child!r}], start_new_session=True, stdout=-1).stdout.readline()"
    head += "\ntime.sleep(0.4)\nanswer = lambda handler, body: handler.reply({'echo': sum(range(500_000))})"
    budgets = {name: {"max_regression": "100%"} for name in ("load_time", "memory", "cpu_time")}
    case = serving(live, f"budgets: {json.dumps(budgets)}", head=head).check("--time-limit", "1ms").case
    assert (verdicts(case)["memory"], verdicts(case)["cpu_time"]) == ("fail", "fail"), case["checks"]
    assert median(each["load_us"] for each in case["samples"]["head"]) > 400_000
    assert not [each for each in psutil.process_iter(["cmdline"]) if child in (each.info["cmdline"] or ())]


CLIENT = """
import urllib.request

def setup(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda: (sum(range(%s)), opener.open(url, b"1").read())
"""


@pytest.mark.slow
def test_a_client_that_is_the_bottleneck_does_not_pass(live):
    quick = "answer = lambda handler, body: handler.reply({})"
    run = serving(live.write("client.py", CLIENT % 500_000), "", quick, quick, "python: client.py:setup").check()
    assert run.status == 2 and "the client was the bottleneck" in run.out, run


def test_a_server_that_imports_the_heads_code_is_refused(live):
    shared = f"sys.meta_path[0].head = '/none'; sys.path.insert(0, {str(live.root)!r}); import helper"
    run = serving(live.write("helper.py", "x = 1"), base=shared, head=shared).check()
    assert run.status == 2 and "the base's run read the head's helper.py" in run.case["error"], run


ON_A_FIXED_PORT = """
import socket, threading

def setup():
    try:
        server = socket.create_server(("127.0.0.1", %d))
        threading.Thread(target=lambda: [server.accept()[0].close() for _ in iter(int, 1)], daemon=True).start()
    except OSError:
        pass
    return lambda: socket.create_connection(("127.0.0.1", %d)).recv(1)
"""


def test_two_sides_on_one_port_are_refused(live):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    live.config("benchmarks: {app: {python: 'bench.py:setup'}}").write("bench.py", ON_A_FIXED_PORT % (port, port))
    run = live.branch().check()
    assert run.status == 2 and f"'s server on port {port}, so both sides would run the same" in run.case["error"], run


IN_THREADS = """
import threading, time
slots = threading.Semaphore(%d)
def setup():
    def run():
        with slots:
            time.sleep(0.004)
    return run
"""
IN_TASKS = """
import asyncio, time
def setup():
    async def run():
        await asyncio.sleep(0.004) if %d > 1 else time.sleep(0.004)
        yield 1
    return run
"""


@pytest.mark.parametrize("source", [IN_THREADS, IN_TASKS], ids=["a lock", "a blocked event loop"])
@pytest.mark.slow
def test_a_function_under_load(live, source):
    live.config("benchmarks: {app: {python: 'bench.py:setup', load: {clients: 8}, time_limit: 5s}}")
    run = live.write("bench.py", source % 8).branch().write("bench.py", source % 1).check()
    assert (run.status, verdicts(run.case)["throughput"]) == (1, "fail"), run


@pytest.mark.slow
def test_calibrate_catches_what_it_plants_in_a_server(live):
    serving(live, "load: {clients: 2}").commit()
    run = live.run("calibrate", "--trials", 2, "--slowdown", "2000%", "--time-limit", "1ms")
    assert "0 false alarms" in run.out and "caught 2 of 2" in run.out and "throughput: {" in run.out, run


@pytest.mark.slow
def test_recordings_of_a_server_stand_in_only_at_the_same_load(live):
    serving(live, "load: {rate: 200.5/s}\nsources: [serve.py]").git("checkout", "--quiet", "main")
    assert live.run("update", "--time-limit", "1ms").status == 0
    live.branch("slower").write(
        "serve.py", SERVER % "slots = threading.Lock(); answer = lambda h, _: (time.sleep(0.1), h.reply({}))"
    )
    run = live.check("--mode", "stored")
    assert (run.status, run.case["mode"]) == (1, "stored"), run
    run = live.config((live.root / "perfgate.yaml").read_text().replace("200.5", "100")).check("--mode", "stored")
    assert run.status == 2 and "other inputs" in run.case["error"], run


@pytest.mark.slow
@pytest.mark.parametrize("key", ["n", "size"], ids=["lighter requests", "another API"])
def test_the_base_gets_the_heads_requests_unless_it_refuses_them(live, key):
    echo = "answer = lambda handler, body: (time.sleep(0.004), handler.reply({'size': body[%r]}))"
    serving(live, "", echo % "n", echo % key, "request: {json: {n: 9}}")
    config = (live.root / "perfgate.yaml").read_text().replace("n: 9", f"{key}: 2")
    run = live.config(config).check("--time-limit", "1ms")
    assert run.case["outputs"][0]["max_abs_error"] == (7 if key == "size" else 0), run
    assert ("The base refused the head's requests" in run.err) == (key == "size")
