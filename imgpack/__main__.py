from imgpack.cli import main

main(prog_name="imgpack")
