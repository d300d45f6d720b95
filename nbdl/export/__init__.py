"""From a notebook to a script. Its interface is `nbdl export`, `%nbdl export` and JupyterLab's command."""
