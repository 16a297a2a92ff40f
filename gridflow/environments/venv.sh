# Activates the venv in $gridflow_wanted. Its script has the folder written into it, and succeeds even if that has been
# moved or copied since: the system's Python, or the original's, would then come first on the PATH.
[ -r "$gridflow_wanted/bin/activate" ] || gridflow_fail 'this node cannot read its bin/activate'
. "$gridflow_wanted/bin/activate"
gridflow_status=$?
set +eu
[ "$gridflow_status" = 0 ] || gridflow_fail "bin/activate ended with exit status $gridflow_status"
[ "$VIRTUAL_ENV" -ef "$gridflow_wanted" ] || gridflow_fail "it was made in ${VIRTUAL_ENV:-another way}: make it again"
[ -x "$VIRTUAL_ENV/bin/python" ] || gridflow_fail 'its bin/python is missing on this node'
case $VIRTUAL_ENV in *:*) gridflow_fail 'the PATH cannot hold a folder with a colon in its name' ;; esac
# Python knows its venv by the first of these files; virtualenv before version 20 wrote the second.
set -- "$VIRTUAL_ENV"/lib/*/orig-prefix.txt
[ -r "$VIRTUAL_ENV/pyvenv.cfg" ] || [ -r "$1" ] || gridflow_fail "without pyvenv.cfg, it has the system's packages"
