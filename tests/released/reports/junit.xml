<?xml version="1.0" encoding="utf-8"?>
<testsuites name="perfgate" time="1.999" tests="2" failures="2" errors="0">
  <testsuite errors="0" failures="2" name="net" skipped="0" tests="2" time="1.983" file="perfgate.yaml">
    <properties>
      <property name="mode" value="paired" />
      <property name="base" value="1c2df26283af17b96abfb69c6136de1ffa96f169" />
    </properties>
    <testcase name="net latency" classname="net" time="0.991">
      <failure type="fail" message="12.4 µs → 17.1 µs, +37.9% (+34.2% … +40.3%), budget +5%">12.4 µs → 17.1 µs, +37.9% (+34.2% … +40.3%), budget +5%

FAIL  net   12.4 µs → 17.1 µs   +37.9% (+34.2% … +40.3%)   budget +5%
  FAIL  ops op=Cast max_count: Cast: 2, limit 0

  op      shape                          calls    added  of 43.6 µs, profiled
  MatMul  float[1,128] → float[1,128]    1 → 2  8.11 µs  █▉ 19%                more calls
  Tanh    double[1,128] → double[1,128]  0 → 1  7.42 µs  █▊ 17%                new
  Cast    float[1,128] → double[1,128]   0 → 1  6.39 µs  █▌ 15%                new
  Cast    double[1,128] → float[1,128]   0 → 1  6.05 µs  █▍ 14%                new
  other                                         15.7 µs  ███▋ 36%

  Exact changes: new: Cast 0 → 2; MatMul 1 → 2; Tanh 1 → 2
  Open dimensions took default sizes: rows=1. Set them under `dims`.

  Intended?  perfgate update -k net --allow 41% --reason "..."   and commit baselines/

  An approval never waives an absolute limit. To raise it, edit perfgate.yaml:5</failure>
    </testcase>
    <testcase name="net ops op=Cast max_count" classname="net" time="0.991">
      <failure type="fail" message="Cast: 2, limit 0">Cast: 2, limit 0

FAIL  net   12.4 µs → 17.1 µs   +37.9% (+34.2% … +40.3%)   budget +5%
  FAIL  ops op=Cast max_count: Cast: 2, limit 0

  op      shape                          calls    added  of 43.6 µs, profiled
  MatMul  float[1,128] → float[1,128]    1 → 2  8.11 µs  █▉ 19%                more calls
  Tanh    double[1,128] → double[1,128]  0 → 1  7.42 µs  █▊ 17%                new
  Cast    float[1,128] → double[1,128]   0 → 1  6.39 µs  █▌ 15%                new
  Cast    double[1,128] → float[1,128]   0 → 1  6.05 µs  █▍ 14%                new
  other                                         15.7 µs  ███▋ 36%

  Exact changes: new: Cast 0 → 2; MatMul 1 → 2; Tanh 1 → 2
  Open dimensions took default sizes: rows=1. Set them under `dims`.

  Intended?  perfgate update -k net --allow 41% --reason "..."   and commit baselines/

  An approval never waives an absolute limit. To raise it, edit perfgate.yaml:5</failure>
    </testcase>
  </testsuite>
</testsuites>
