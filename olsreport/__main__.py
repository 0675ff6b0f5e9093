from olsreport.cli import run

run()
