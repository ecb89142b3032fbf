"""Installs plugins of both kinds from directories, archives and Git commits, without running their code."""
