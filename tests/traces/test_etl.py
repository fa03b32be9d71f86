import io
import json
import re
import struct
from contextlib import suppress
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfgate.errors import PerfgateError
from perfgate.traces import etl
from perfgate.traces.tracelogging import decode, event_name
from tests.etl_builder import ORT, buffer, etl_file, event, first_buffer, schema, xpress

TICKS = [event(at, schema("Tick")) for at in range(6)]


def walk(data, provider=None):
    file = etl.EtlFile(io.BytesIO(data))
    return list(file.events(provider)), file


def raw_schema(fields):
    return b"\0\0\0Event\0" + fields


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("pointer", [4, 8])
def test_events_come_from_every_buffer(compressed, pointer):
    events, file = walk(etl_file(TICKS, per_buffer=2, compressed=compressed, pointer=pointer))
    assert [each.time_ns for each in events] == [0, 1000, 2000, 3000, 4000, 5000]
    assert (file.buffers, file.defects) == (4, [])


def test_an_event_keeps_its_header_and_payload():
    record = event(2.5, schema("E"), b"abc", pid=1, tid=2, opcode=3, activity=4, related=b"r" * 16)
    assert walk(etl_file([record]))[0] == [
        (ORT.bytes_le, 1, 2, 2500, 3, UUID(int=4).bytes, b"r" * 16, schema("E"), b"abc")
    ]


def test_ticks_are_scaled_by_the_frequency_in_the_file():
    assert walk(etl_file([event(300, schema("E"))], frequency=3_000_000))[0][0].time_ns == 1_000_000


def test_other_providers_and_kernel_records_are_stepped_over():
    kernel = struct.pack("<HBBH14x", 2, 0x11, 0xC0, 20) + bytes(4)
    events, file = walk(etl_file([kernel, event(1, schema("E"), provider=UUID(int=9)), TICKS[2]]), ORT.bytes_le)
    assert ([each.time_ns for each in events], file.defects) == ([2000], [])


@pytest.mark.parametrize("options", [{"clock": 2}, {"clock": 3}, {"frequency": 0}])
def test_an_unknown_clock_is_refused(options):
    with pytest.raises(PerfgateError, match="unknown clock"):
        walk(etl_file(TICKS, **options))


@pytest.mark.parametrize(
    ("data", "defect"),
    [
        (etl_file(TICKS, events_lost=3), "events: 3, buffers: 0"),
        (etl_file(TICKS, buffers_lost=2), "events: 0, buffers: 2"),
        (first_buffer(2) + buffer(TICKS[0], flags=0x2), "lost events"),
        (etl_file(TICKS, end_time=0), "never stopped"),
        (etl_file(TICKS, per_buffer=2)[:-9], "cut off or damaged after buffer 3"),
        (first_buffer(3) + buffer(TICKS[0]), "after buffer 2; its header counts 3"),
        (etl_file(TICKS) + b"stray", "cut off"),
    ],
    ids=["events", "buffers", "flag", "open", "inside a buffer", "between buffers", "inside a header"],
)
def test_lost_data_is_a_defect(data, defect):
    events, file = walk(data)
    assert events
    assert [defect in said for said in file.defects] == [True]


def test_a_header_that_is_cut_off_is_refused():
    with pytest.raises(PerfgateError, match="header is damaged or cut off"):
        walk(etl_file(TICKS)[:200])


def test_the_zeros_of_a_preallocated_file_are_no_defect():
    assert walk(etl_file(TICKS) + bytes(4096))[1].defects == []


def long_match(size):
    """One byte, then a match in the longest form that repeats it up to `size`."""
    return struct.pack("<IBHBBHI", 0x7FFFFFFF, 0xFF, 7, 15, 255, 0, size - 4)


@pytest.mark.parametrize(
    "damaged",
    [
        buffer(bytes(16)),
        buffer(TICKS[0][:-8]),
        buffer(TICKS[0][:80] + bytes(len(TICKS[0]) - 80)),
        buffer(TICKS[0], filled=4096),
        buffer(TICKS[0], packed=xpress(TICKS[0])[:-3]),
        buffer(bytes(800), packed=long_match(2**32)),
        buffer(b"", packed=long_match(2**23), filled=72 + 2**23),
        buffer(bytes(3), packed=struct.pack("<IH", 0xFFFFFFFF, 0)),
        buffer(bytes(32), packed=bytes(4) + b"\xff" * 32 + bytes(4)),
    ],
    ids=["empty record", "long record", "extension", "overfull", "short", "4 GiB", "ratio", "no source", "end"],
)
def test_a_damaged_buffer_hides_only_its_own_events(damaged):
    events, file = walk(first_buffer(3) + damaged + buffer(TICKS[1]))
    assert [each.time_ns for each in events] == [1000]
    assert file.defects == ["Damaged buffers hide some events (1 of 3). Copy it again."]


def test_the_longest_form_of_a_match_is_expanded():
    assert walk(first_buffer(2) + buffer(bytes(800), packed=long_match(800)))[1].defects == []


def test_matches_may_overlap_their_own_output_and_share_a_byte_of_length():
    assert etl._expand(bytes.fromhex("ffffff1f61626317000fff2601"), 300) == b"abc" * 100
    assert etl._expand(struct.pack("<I2sHBH", 0x3FFFFFFF, b"ab", 8 + 7, 0x20, 7), 24) == b"ab" * 6 + b"b" * 12


def test_a_file_may_expand_only_so_far(monkeypatch):
    monkeypatch.setattr(etl, "MAX_EXPANDED_BYTES", 500)
    with pytest.raises(PerfgateError, match="the limit for a compressed trace"):
        walk(etl_file(TICKS, per_buffer=2, compressed=True))


@pytest.mark.parametrize(
    ("field", "payload", "value"),
    [
        (b"\x01", "AĀ\0".encode("utf-16-le"), "AĀ"),
        (b"\x02", "é\0".encode(), "é"),
        (b"\x09", struct.pack("<q", -204), -204),
        (b"\x0c", struct.pack("<d", 1.5), 1.5),
        (b"\x16", b"\4\0h\0i\0", "hi"),
        (b"\x17", b"\2\0hi", "hi"),
        (b"\x84\x83\x81\x01", b"\1", 1),
    ],
)
def test_a_field_is_decoded_and_the_next_is_found(field, payload, value):
    assert decode(raw_schema(b"a\0" + field + b"z\0\x04"), payload + b"\x2a") == {"a": value, "z": 42}


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (b"\x09", "middle of a field"),
        (b"\x02", "not found"),
        (b"\x1f", "unknown type 31"),
        (b"\x44", "unknown type"),
        (b"\x98\x01m\0\x04", "unknown type 24"),
    ],
    ids=["short", "string without an end", "unknown", "array", "struct"],
)
def test_an_event_that_cannot_be_decoded_says_why(field, cause):
    with pytest.raises(ValueError, match=cause):
        decode(raw_schema(b"a\0" + field), b"abc")


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_any_schema_and_payload_decode_or_are_refused(fields, payload):
    with suppress(ValueError):
        assert isinstance(decode(raw_schema(fields), payload), dict)


def test_a_real_trace_matches_perfviews_reading_of_it(corpus):
    events, file = walk((corpus / "etw/primitive-types.etl").read_bytes())
    key = (corpus / "etw/primitive-types.baseline.txt").read_text().splitlines()[1:6]
    assert (file.buffers, file.defects) == (2, [])
    for found, line in zip(events, key, strict=True):
        expected, fields = dict(re.findall(r"(\w+)=([^;]*);", line)), decode(found.schema, found.payload)
        assert line.startswith(f"EVENT {found.time_ns / 1e6:,.3f}: solar_system/{event_name(found.schema)} ")
        assert [found.process, found.thread, len(found.payload)] == [
            int(expected[name]) for name in ("PID", "TID", "DataLen")
        ]
        assert list(fields) == [name for name in expected if name.endswith("_type")]
        assert fields.pop("int64_type") == 2**64 + int(expected["int64_type"])  # Declared unsigned.
        assert str(bool(fields.pop("boolean_type"))) == expected["boolean_type"]
        assert str(UUID(bytes_le=fields.pop("guid_type"))).startswith(expected["guid_type"].rstrip("."))
        assert f":{fields.pop('file_time_type') // 10**5 % 6000 / 100:05.2f}." in expected["file_time_type"]
        assert ":{}:{}.".format(*struct.unpack("<8H", fields.pop("system_time_type"))[5:7]) in line
        assert {name: str(value) for name, value in fields.items()}.items() <= expected.items()


def test_a_real_compressed_trace_gives_its_event(corpus):
    (found,), file = walk((corpus / "etw/SelfDescribingSingleEvent.etl").read_bytes())
    assert (file.buffers, file.defects, event_name(found.schema)) == (3, [], "TestEvent")
    assert found.payload.decode("utf-16-le") == "Hello\0World!\0"


def test_a_real_trace_stores_its_later_event_first(corpus):
    (later, earlier), file = walk((corpus / "etw/lxcore_kernel.etl").read_bytes())
    assert (file.buffers, file.defects) == (3, [])
    assert later.time_ns > earlier.time_ns
    assert event_name(later.schema) == event_name(earlier.schema) == "BreakPoint"
    assert decode(later.schema, later.payload)["Message"] == "[0xc0000034] LxpInstanceInitialize\n"


def test_the_schemas_in_onnx_runtimes_libraries_give_their_fields(corpus):
    shipped = json.loads((corpus / "etw/generated/ort_event_schemas.json").read_text())
    assert len(shipped) == 7
    for each in shipped:
        metadata = bytes.fromhex(each["metadata_hex"])
        assert event_name(metadata) == each["name"]
        assert list(decode(metadata, bytes(200)).items()) == [
            (name, "" if code == 2 else 0) for name, code in each["fields"]
        ]
