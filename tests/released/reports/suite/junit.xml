<?xml version="1.0" encoding="utf-8"?>
<testsuites name="perfgate" time="14.081" tests="5" failures="1" errors="2">
  <testsuite errors="0" failures="1" name="ops[bench_ops.py::test_parse]" skipped="0" tests="1" time="1.698" file="perfgate.yaml">
    <properties>
      <property name="mode" value="paired" />
      <property name="base" value="fd60231455403f672f98235821fa1a63e2bdd9ce" />
    </properties>
    <testcase name="ops[bench_ops.py::test_parse] latency" classname="ops[bench_ops.py::test_parse]" time="1.698">
      <failure type="fail" message="This change's only edit causes it. Measured again, it adds 370% (369% … 371%). See lib.py:5. The time goes to lib.py:5. Most of that line's time is in time.sleep. latency: 1.09 ms → 5.09 ms, +369% (+364% … +372%), budget +100%">This change's only edit causes it. Measured again, it adds 370% (369% … 371%). See lib.py:5. The time goes to lib.py:5. Most of that line's time is in time.sleep. latency: 1.09 ms → 5.09 ms, +369% (+364% … +372%), budget +100%

FAIL  ops[bench_ops.py::test_parse]   1.09 ms → 5.09 ms   +369% (+364% … +372%)   budget +100%

  This change's only edit causes it. Measured again, it adds 370% (369% … 371%).
      lib.py:5   - time.sleep(0.001)
                 + time.sleep(0.005)

  The time goes to lib.py:5. Most of that line's time is in time.sleep.
      time.sleep(0.005)

  op     shape  calls     added  of 4.01 ms, profiled
  parse         1       4.01 ms  ██████████ 100%       slower
  other                -0.15 ns  -0%

  This python trace gives no shapes.

  Intended?  perfgate update -k 'ops[bench_ops.py::test_parse]' --allow 372% --reason "..."   and commit baselines/</failure>
    </testcase>
  </testsuite>
  <testsuite errors="0" failures="0" name="ops[bench_ops.py::test_render]" skipped="0" tests="1" time="0.000" file="perfgate.yaml">
    <properties>
      <property name="mode" value="identical" />
      <property name="base" value="fd60231455403f672f98235821fa1a63e2bdd9ce" />
    </properties>
    <testcase name="ops[bench_ops.py::test_render] latency" classname="ops[bench_ops.py::test_render]" time="0.000">
      <system-out>identical: nothing that it depends on differs from the base</system-out>
    </testcase>
  </testsuite>
  <testsuite errors="2" failures="0" name="serve" skipped="0" tests="2" time="10.550" file="perfgate.yaml">
    <properties>
      <property name="mode" value="paired" />
      <property name="base" value="fd60231455403f672f98235821fa1a63e2bdd9ce" />
    </properties>
    <testcase name="serve latency" classname="serve" time="5.275">
      <error type="error" message="the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker">the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker

ERROR  serve   722 µs → 721 µs   -0.1% (-0.9% … +0.2%)   budget +300%   2,670 → 2,630 items/s
  ERROR  latency: the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker
  ERROR  throughput: the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker
  Outputs changed: output (its text changed).
  The server had 1 core, and its client another.
The output output changed: its text changed.</error>
    </testcase>
    <testcase name="serve throughput" classname="serve" time="5.275">
      <error type="error" message="the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker">the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker

ERROR  serve   722 µs → 721 µs   -0.1% (-0.9% … +0.2%)   budget +300%   2,670 → 2,630 items/s
  ERROR  latency: the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker
  ERROR  throughput: the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, or make the client quicker
  Outputs changed: output (its text changed).
  The server had 1 core, and its client another.
The output output changed: its text changed.</error>
    </testcase>
  </testsuite>
  <testsuite errors="0" failures="0" name="ops" skipped="1" tests="1" time="0.000">
    <testcase name="ops bench_ops.py::test_device" classname="ops" time="0.000">
      <skipped type="skipped" message="no device" />
    </testcase>
  </testsuite>
</testsuites>
