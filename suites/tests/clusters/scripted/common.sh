# shellcheck shell=sh
# What the stand-ins share. Each call is noted in $WORLD/calls.
echo "$(basename "$0") $*" >>"$WORLD/calls"

# The value of --NAME=VALUE among the other arguments.
flag() {
  wanted=$1
  shift
  for argument; do
    case $argument in "--$wanted="*) echo "${argument#*=}" ;; esac
  done
}

# Whether the test has asked for this behaviour.
told() { [ -e "$WORLD/$1" ]; }

# As CloudFormation does, unless the test has something hold on to the stack.
delete_stack() {
  if told keep-stack || told interface; then
    sed -i 's/"StackStatus": "[A-Z_]*"/"StackStatus": "DELETE_FAILED"/' "$WORLD/stacks/$1"
    return 1
  fi
  rm "$WORLD/stacks/$1"
}

unscripted() {
  echo "the stand-in has no answer to: $*" >&2
  exit 64
}
