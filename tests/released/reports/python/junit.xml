<?xml version="1.0" encoding="utf-8"?>
<testsuites name="perfgate" time="3.039" tests="4" failures="2" errors="0">
  <testsuite errors="0" failures="2" name="chat" skipped="0" tests="4" time="2.827" file="perfgate.yaml">
    <properties>
      <property name="mode" value="paired" />
      <property name="base" value="b469574c195d9b24777ab80711dcd6cce50e4c3f" />
    </properties>
    <testcase name="chat latency" classname="chat" time="0.707">
      <failure type="fail" message="net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line. latency: 4.43 ms → 20.5 ms, +363% (+356% … +366%), budget +50%">net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line. latency: 4.43 ms → 20.5 ms, +363% (+356% … +366%), budget +50%

FAIL  chat   4.43 ms → 20.5 ms   +363% (+356% … +366%)   budget +50%   903 → 195 items/s

  net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line.
      time.sleep(0.005)

  FAIL  first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%

  op        shape  calls    added  of 16.3 ms, profiled
  generate         5      16.2 ms  █████████▉ 99%        slower
  other                    104 µs  ▏ 1%

  Outputs are equal.
  This python trace gives no shapes.

  Intended?  perfgate update -k chat --reason "..."   and commit baselines/</failure>
    </testcase>
    <testcase name="chat first_item" classname="chat" time="0.707">
      <failure type="fail" message="net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line. first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%">net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line. first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%

FAIL  chat   4.43 ms → 20.5 ms   +363% (+356% … +366%)   budget +50%   903 → 195 items/s

  net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line.
      time.sleep(0.005)

  FAIL  first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%

  op        shape  calls    added  of 16.3 ms, profiled
  generate         5      16.2 ms  █████████▉ 99%        slower
  other                    104 µs  ▏ 1%

  Outputs are equal.
  This python trace gives no shapes.

  Intended?  perfgate update -k chat --reason "..."   and commit baselines/</failure>
    </testcase>
    <testcase name="chat throughput min" classname="chat" time="0.707">
      <system-out>195/s (164/s … 260/s), limit 1/s

FAIL  chat   4.43 ms → 20.5 ms   +363% (+356% … +366%)   budget +50%   903 → 195 items/s

  net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line.
      time.sleep(0.005)

  FAIL  first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%

  op        shape  calls    added  of 16.3 ms, profiled
  generate         5      16.2 ms  █████████▉ 99%        slower
  other                    104 µs  ▏ 1%

  Outputs are equal.
  This python trace gives no shapes.

  Intended?  perfgate update -k chat --reason "..."   and commit baselines/</system-out>
    </testcase>
    <testcase name="chat outputs" classname="chat" time="0.707">
      <system-out>Outputs are equal.

FAIL  chat   4.43 ms → 20.5 ms   +363% (+356% … +366%)   budget +50%   903 → 195 items/s

  net.py:6 adds 16.1 ms of profiled time, 99% of the change. This change edits that line.
      time.sleep(0.005)

  FAIL  first_item: 1.15 ms → 5.16 ms, +350% (+338% … +356%), budget +50%

  op        shape  calls    added  of 16.3 ms, profiled
  generate         5      16.2 ms  █████████▉ 99%        slower
  other                    104 µs  ▏ 1%

  Outputs are equal.
  This python trace gives no shapes.

  Intended?  perfgate update -k chat --reason "..."   and commit baselines/</system-out>
    </testcase>
  </testsuite>
</testsuites>
