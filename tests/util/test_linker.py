import quickjs

from hostactors.util.linker import link_modules


def test_module_is_evaluated_once_in_its_own_scope(tmp_path):
    (tmp_path / "lib").mkdir()
    modules = {
        "lib/counter.js": "let name = 0;\nexport function next() { return ++name; }",
        "lib/first.js": 'import { next } from "./counter.js";\nexport const first = next();',
        "entry.js": 'import {\n  next,\n} from "./lib/counter.js";\nimport { first } from "./lib/first.js";\n'
        "const name = `${first} ${next()}`;",
    }
    for path, source in modules.items():
        (tmp_path / path).write_text(source)
    assert quickjs.Context().eval(link_modules(tmp_path / "entry.js") + "name") == "1 2"
