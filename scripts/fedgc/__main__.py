import sys

from fedgc.cli.main import main

sys.exit(main())
