"""Named assemblies of the public parts."""
