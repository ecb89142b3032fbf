"""Every limit of the host, one module per subject. Each name includes its unit."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
