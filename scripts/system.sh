# Messages, folders, and whether this system is one that Fuseline builds on. Sourced by ./dev.

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
has() { command -v "$1" >/dev/null; }
absolute() { if [[ $1 == /* ]]; then echo "${1%/}"; else echo "$PWD/${1%/}"; fi; }

# at_least VERSION MINIMUM, both dotted numbers.
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

# locked FILE COMMAND...: runs the command while no other ./dev holds the file.
locked() {
  mkdir -p "$(dirname "$1")"
  (
    if has flock; then flock 9 || true; fi # Some network file systems have no locks.
    "${@:2}" 9>&-
  ) 9>"$1"
}

deps=$(absolute "${FUSELINE_DEPS_DIR:-$root/.deps}")

check_system() {
  local system machine libc needs='Fuseline needs x86-64 Linux with glibc 2.28 or later'
  system=$(uname -s)
  machine=$(uname -m)
  [[ $system == Linux ]] || die "$needs, but this is $system; use a Linux machine, a container or WSL 2"
  [[ $machine == x86_64 ]] || die "$needs, but this processor is $machine"
  libc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || die "$needs, but this system has another C library (musl?)"
  at_least "${libc#glibc }" 2.28 || die "$needs, but this system has $libc"
  [[ $deps != *[[:space:]:,]* ]] ||
    die "the compiler cannot be installed in \"$deps\", which has a space, a colon or a comma;" \
      "set FUSELINE_DEPS_DIR to a folder without them"
}
