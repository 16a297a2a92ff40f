from gridflow.cli import main

main(prog_name="gridflow")
