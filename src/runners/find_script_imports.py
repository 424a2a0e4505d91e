"""Lists the files of the user's own modules that commands' Python scripts import, and runs none of them.

It reads a list of searches as JSON on stdin and prints the answers that src/code/python-finder.ts describes.
"""

import json
import os
import sys
from typing import Any, Dict, Optional

from find_imports import Search


def find(request: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    script, folder = request["script"], request["folder"]
    # Python looks first beside a script, and for `-m` or `-c` in the working folder.
    search = Search([os.path.dirname(os.path.realpath(script)) if script else folder], request["pythonPath"], [])
    try:
        os.chdir(folder)
        if script:
            search.add_file("__main__", script, is_imported=True)
        for name in request["modules"]:
            search.add_import(name)
        search.finish()
    except OSError:
        return None
    imported = [module for name, module in search.modules.items() if module["isImported"] and name != "__main__"]
    return {"modules": sorted({module["file"] for module in imported}), "absent": sorted(search.absent)}


if __name__ == "__main__":
    print("\n" + json.dumps([find(request) for request in json.loads(sys.stdin.buffer.read().decode())]))
