import json
import os
from pathlib import Path

with Path(os.environ["UPSLOPE_MOUNT_CORPUS"], "corpus.jsonl").open() as lines:
    DOCUMENTS = [json.loads(line) for line in lines]
