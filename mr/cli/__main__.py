from bulksift.mr.cli.main import main

main()
