"""Local, XRootD and WebDAV storage, input catalogues and credentials."""
