# programs  what the examples and the browser tests call: GNU time, bwa, samtools, Graphviz, Chromium

programs_up() { need time bwa samtools graphviz chromium; }
