"""Builds profiles in ONNX Runtime's layout."""

import json

SHAPE = [{"float": [8, 8]}]


def event(cat, name, ts, dur, tid=1, **args):
    return (
        f'{{"cat" : "{cat}","pid" :1,"tid" :{tid},"dur" :{dur},"ts" :{ts},"ph" : "X",'
        f'"name" :{json.dumps(name)},"args" : {json.dumps(args)}}}'
    )


def node(op, ts, dur, name=None, tid=1, **args):
    facts = {"provider": "CPUExecutionProvider", "input_type_shape": SHAPE, "output_type_shape": SHAPE}
    return event("Node", f"{name or op}_kernel_time", ts, dur, tid, op_name=op, **facts | args)


def run(ts, dur, tid=1):
    return event("Session", "model_run", ts, dur, tid)


def as_file(events):
    return "[\n" + ",\n".join(events) + "\n]\n"


def profile_text(runs):
    """Each run is a list of (op, microseconds) or (op, microseconds, args), with no time between them."""
    events, now = [], 0
    for ops in runs:
        start = now = now + 100
        for op, duration, *args in ops:
            events.append(node(op, now, duration, **(args[0] if args else {})))
            now += duration
        events.append(run(start, now - start))
    return as_file(events)
