"""Downloads of the resources that plugins publish.

A *plan* describes how a resource's tracks become one file, and a *task* runs it on the transfer engine. An
*artifact* is the handle through which an execution's caller reads a capture or a download.
`service.ResourceService` is the entry point for the rest of the host.
"""
