# The reasons that 1.2.0 wrote for the nodes of reasons.py.
stress:
  slurm: 'stress.wrong_results on 0000:4b:00.0 (fleetcheck.gpu fail #fc94); must pass: stress(duration=1.2s,precisions=fp16+fp64) for stress.wrong_results@0000:4b:00.0; 2 GPUs'
  kubernetes: 'fail: stress.wrong_results on 0000:4b:00.0; must pass: stress(duration=1.2s,precisions=fp16+fp64) for stress.wrong_results@0000:4b:00.0; 2 GPUs'
  must_pass: stress(duration=1.2s,precisions=fp16+fp64) for stress.wrong_results@0000:4b:00.0; 2 GPUs
memtest:
  slurm: 'memtest.errors on 0000:3b:00.0 (fleetcheck.gpu fail #e4ca); must pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU'
  kubernetes: 'fail: memtest.errors on 0000:3b:00.0; must pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU'
  must_pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU
outlier:
  slurm: 'fleet.outlier on 0000:6b:00.0 (fleetcheck.gpu fail #aa63); must pass: pcie(size=4MiB,window_ms=200) for fleet.outlier@0000:6b:00.0[0000:6b:00.0=h2d_gbs=52.25]; 8 GPUs'
  kubernetes: 'fail: fleet.outlier on 0000:6b:00.0; must pass: pcie(size=4MiB,window_ms=200) for fleet.outlier@0000:6b:00.0[0000:6b:00.0=h2d_gbs=52.25]; 8 GPUs'
  must_pass: pcie(size=4MiB,window_ms=200) for fleet.outlier@0000:6b:00.0[0000:6b:00.0=h2d_gbs=52.25]; 8 GPUs
drill:
  slurm: 'memtest.errors on 0000:3b:00.0 (fleetcheck.gpu fail #e4ca); must pass: a retest'
  kubernetes: 'fail: memtest.errors on 0000:3b:00.0; must pass: a retest'
  must_pass: a retest
reviewed:
  slurm: 'pcie.width on 0000:3b:00.0, pcie.bandwidth on 0000:3b:00.0, fleet.outlier on 0000:3b:00.0 (fleetcheck.gpu fail #8fb8); must pass: pcie(size=4MiB,window_ms=200) for pcie.bandwidth@0000:3b:00.0 pcie.width@0000:3b:00.0; 1 GPU; until reviewed'
  kubernetes: 'fail: pcie.width on 0000:3b:00.0, pcie.bandwidth on 0000:3b:00.0, fleet.outlier on 0000:3b:00.0; must pass: pcie(size=4MiB,window_ms=200) for pcie.bandwidth@0000:3b:00.0 pcie.width@0000:3b:00.0; 1 GPU; until reviewed'
  must_pass: pcie(size=4MiB,window_ms=200) for pcie.bandwidth@0000:3b:00.0 pcie.width@0000:3b:00.0; 1 GPU
limit:
  slurm: 'memtest.errors on 0000:3b:00.0 (fleetcheck.gpu fail #e4ca); must pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU; at the limit'
  kubernetes: 'fail: memtest.errors on 0000:3b:00.0; must pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU; at the limit'
  must_pass: memtest(size=4GiB,tests=solid+own_address,iterations=2) for memtest.errors@0000:3b:00.0; 1 GPU
links:
  slurm: 'nvlink.down on 0000:1e:00.0 (fleetcheck.gpu fail #9d7e)'
  kubernetes: 'fail: nvlink.down on 0000:1e:00.0'
  must_pass: null
xid:
  slurm: 'xid.fatal on 0000:3b:00.0 (fleetcheck.gpu fail #aac3)'
  kubernetes: 'fail: xid.fatal on 0000:3b:00.0'
  must_pass: null
library:
  slurm: 'runtime.library on 0000:3b:00.0 (fleetcheck.gpu error #fc5a)'
  kubernetes: 'error: runtime.library on 0000:3b:00.0'
  must_pass: null
down:
  slurm: 'host.unreachable (fleetcheck.gpu error #e00a)'
  kubernetes: 'error: host.unreachable'
  must_pass: null
