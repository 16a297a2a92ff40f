# programs  what the examples and the tests call: GNU time, bwa, samtools, Graphviz, Chromium, Open MPI, MPICH

programs_up() { need time bwa samtools graphviz chromium gcc openmpi-bin libopenmpi-dev mpich libmpich-dev; }
