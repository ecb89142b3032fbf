"""Exports the tree of one Git commit. Run with `python -m` and LOCATION COMMIT DIRECTORY FETCH_BYTES_MAX.

A separate process can be killed if the server stalls or a pack decompresses without bound, and the host never
imports a Git library. Objects are written as plain files without a checkout, so no hook, filter or submodule
can run. An error is printed as JSON: `[code, message]`.
"""

import contextlib
import functools
import json
import resource
import stat
import sys
import tempfile
from pathlib import Path

from dulwich.client import HTTPUnauthorized, Urllib3HttpGitClient, default_urllib3_manager
from dulwich.errors import GitProtocolError, HangupException, NotGitRepository
from dulwich.objects import S_ISGITLINK, Blob, Commit, ObjectID, ShaFile
from dulwich.objects import Tree as GitTree
from dulwich.repo import Repo

from hostactors.installations.file_tree import FileTree, make_entry_error, write_tree
from hostactors.limits import GIB, MIB
from hostactors.limits.plugins import PLUGIN_LIMITS
from hostactors.util.errors import RefusedError

_MEMORY_BYTES_MAX = 1 * GIB


def _fetch_commit(url: str, commit: ObjectID, repository: Repo, bytes_max: int) -> None:
    """Fetch `commit` at depth 1, without sending credentials or following redirects."""
    pool_manager = default_urllib3_manager(None, base_url=url)
    request_without_redirects = functools.partial(pool_manager.request, redirect=False, retries=False)
    pool_manager.request = request_without_redirects  # type: ignore[method-assign]
    client = Urllib3HttpGitClient(url, pool_manager=pool_manager, thin_packs=False, quiet=True)
    pack, commit_pack, _ = repository.object_store.add_pack()

    def write_pack_data(data: bytes) -> int:
        if pack.tell() + len(data) > bytes_max:
            raise RefusedError(
                "limit_exceeded", f"The commit exceeds the fetch limit of {bytes_max // MIB} MiB."
            )
        return pack.write(data)

    try:
        client.fetch_pack(
            url, lambda refs, depth=None: [commit], repository.get_graph_walker(), write_pack_data, depth=1
        )
    except NotGitRepository, HTTPUnauthorized:
        next_step = "Check the URL. For a private one, clone it and install a commit of the clone."
        raise RefusedError("git_failed", f"{url} is not a public Git repository. {next_step}") from None
    except GitProtocolError as error:
        # Git closes the connection if it lacks the commit, and dulwich does not report the reason.
        if "not our ref" in str(error) or (isinstance(error, HangupException) and not pack.tell()):
            raise _make_missing_commit_error(url, commit) from None
        if "unexpected http resp 3" in str(error):
            next_step = "Use the redirect's target URL; some hosts require the .git suffix."
            raise RefusedError("git_failed", f"{url} redirects, which is not followed. {next_step}") from None
        raise
    commit_pack()


def _load_object[ObjectT: ShaFile](
    repository: Repo, object_id: ObjectID, object_type: type[ObjectT]
) -> ObjectT:
    """Load an object and verify its hash and type. Raise `KeyError` if it is missing or does not match."""
    git_object = ShaFile.from_raw_string(*repository.object_store.get_raw(object_id))
    if git_object.id != object_id or not isinstance(git_object, object_type):
        raise KeyError(object_id)
    return git_object


def _read_commit(repository: Repo, location: str, commit: ObjectID) -> dict[str, bytes]:
    try:
        pending_trees = [("", _load_object(repository, commit, Commit).tree)]
    except KeyError:
        raise _make_missing_commit_error(location, commit) from None
    tree = FileTree(PLUGIN_LIMITS.source)
    while pending_trees:
        prefix, tree_id = pending_trees.pop()
        for name, mode, object_id in _load_object(repository, tree_id, GitTree).iteritems():
            path = prefix + name.decode(errors="surrogateescape")
            if S_ISGITLINK(mode):
                raise make_entry_error(path, "is a submodule")
            if stat.S_ISDIR(mode):
                tree.add_directory(path)
                pending_trees.append((f"{path}/", object_id))
            elif stat.S_ISREG(mode):
                content = _load_object(repository, object_id, Blob).data
                tree.reserve_file(path, len(content))
                tree.files[path] = content
            else:
                raise make_entry_error(path, "is a symbolic link")
    return tree.files


def _make_missing_commit_error(location: str, commit: bytes) -> RefusedError:
    next_step = "`git log --format=%H` in a clone lists its commits."
    return RefusedError("artifact_not_found", f"{location} has no commit {commit.decode()}. {next_step}")


def export_commit(location: str, commit: ObjectID, directory: Path, fetch_bytes_max: int) -> None:
    if location.startswith("https://"):
        with contextlib.suppress(ValueError, OSError):  # macOS does not support this limit.
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES_MAX, _MEMORY_BYTES_MAX))
        repository = Repo.init_bare(tempfile.mkdtemp(dir=directory.parent))
        _fetch_commit(location, commit, repository, fetch_bytes_max)
    else:
        try:
            repository = Repo(location)
        except NotGitRepository:
            next_step = "Omit the commit to install the directory's current files."
            raise RefusedError("invalid_source", f"{location} is not a Git repository. {next_step}") from None
    write_tree(_read_commit(repository, location, commit), directory)


def main() -> None:
    _, location, commit, directory, fetch_bytes_max = sys.argv
    try:
        export_commit(location, ObjectID(commit.encode()), Path(directory), int(fetch_bytes_max))
        return
    except RefusedError as error:
        failure = [error.code, error.message]
    except MemoryError:
        failure = [
            "limit_exceeded",
            f"Unpacking the commit exceeded the memory limit of {_MEMORY_BYTES_MAX // MIB} MiB.",
        ]
    except Exception as error:
        failure = [
            "git_failed",
            f"Reading {location} failed: {str(error)[:300].rstrip('.')}. Check the URL and the network.",
        ]
    print(json.dumps(failure))
    sys.exit(1)


if __name__ == "__main__":
    main()
