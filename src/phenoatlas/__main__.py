from phenoatlas.cli import main

main()
