"""A real MediaWiki on loopback, under a non-default script path.

It is private: pages and files need a login. Under the host name `localhost` the same wiki behaves like
Wikipedia: it is public, and rejects a title search.
"""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

INSTALLATION = Path(os.environ.get("MEDIAWIKI_DIR", "/usr/share/mediawiki"))
SCRIPT_PATH = "/team/kb"
USER = "Reader"
PASSWORD = "a long enough password"

SETTINGS = """
$wgServer = 'http://' . ($_SERVER['HTTP_HOST'] ?? '127.0.0.1');
$wgGroupPermissions['*']['read'] = false;
class TextOnlySearch extends SearchSqlite {
    protected function doSearchTitleInDB($term) { return null; }
}
if (str_starts_with($wgServer, 'http://localhost')) {
    $wgGroupPermissions['*']['read'] = true;
    $wgSearchType = TextOnlySearch::class;
}
$wgEnableUploads = true;
$wgUploadDirectory = __DIR__ . '/uploads';
$wgUploadPath = "$wgScriptPath/img_auth.php";
$wgFileExtensions[] = 'txt';
$wgCacheDirectory = __DIR__ . '/cache';
$wgJobRunRate = 0;
$wgPingback = false;
$wgPasswordDefault = 'pbkdf2';
$wgPasswordConfig['pbkdf2']['cost'] = '1';
"""


@dataclass
class Wiki:
    port: int

    def get_url(self, title, host="127.0.0.1"):
        return f"http://{host}:{self.port}{SCRIPT_PATH}/index.php?title={quote(title)}"

    def log_in(self, tab, return_to="Main Page"):
        """Submit the wiki's login form in `tab`."""
        tab.navigate_to(self.get_url("Special:UserLogin") + f"&returnto={quote(return_to)}")
        tab.evaluate_js(f"wpName1.value = {USER!r}; wpPassword1.value = {PASSWORD!r}; wpLoginAttempt.click()")
        tab.wait_for(f"window.RLCONF?.wgUserName === {USER!r}")

    def log_out(self, tab):
        tab.navigate_to(self.get_url("Special:UserLogout"))
        tab.evaluate_js("document.querySelector('#mw-content-text [type=submit]').click()")
        tab.wait_for("window.RLCONF?.wgUserName === null")


@contextmanager
def start_mediawiki(directory, pages, files):
    """Install and serve a wiki. `pages` maps titles to wikitext, and `files` names to content."""
    settings = directory / "LocalSettings.php"
    environment = os.environ | {"MW_CONFIG_FILE": str(settings)}

    def run_maintenance_script(script, *arguments):
        command = ["php", INSTALLATION / "maintenance" / script, *arguments]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr

    database = ["--dbtype=sqlite", f"--dbpath={directory}/data", f"--confpath={directory}"]
    run_maintenance_script(
        "install.php", *database, f"--scriptpath={SCRIPT_PATH}", f"--pass={PASSWORD}", "Team Wiki", USER
    )
    settings.write_text(settings.read_text() + SETTINGS)

    (import_directory := directory / "imports").mkdir()
    for name, content in files.items():
        (import_directory / name).write_bytes(content)
    run_maintenance_script("importImages.php", import_directory)
    (directory / "pages.xml").write_text(_build_xml_dump(pages), "utf-8")
    run_maintenance_script("importDump.php", directory / "pages.xml")
    run_maintenance_script("rebuildtextindex.php")

    link = directory / "root" / SCRIPT_PATH.lstrip("/")
    link.parent.mkdir(parents=True)
    link.symlink_to(INSTALLATION)
    server_command = [
        "php",
        "-q",
        "-d",
        f"error_log={directory}/errors.log",
        "-S",
        "127.0.0.1:0",
        "-t",
        directory / "root",
    ]
    with subprocess.Popen(server_command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield Wiki(int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1]))
        finally:
            server.kill()


def _build_xml_dump(pages):
    entries = "".join(
        f"<page><title>{escape(title)}</title><revision><timestamp>2026-01-02T03:04:05Z</timestamp>"
        f"<contributor><username>{USER}</username></contributor><text>{escape(text)}</text></revision></page>"
        for title, text in pages.items()
    )
    return f'<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">{entries}</mediawiki>'
