# Installs the conda environments that environment*.yml describe. Sourced by ./dev.

micromamba_release=2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

environment_file() { if [[ $1 == build ]]; then echo "$root/environment.yml"; else echo "$root/environment-$1.yml"; fi; }

# Changes with the packages, not with comments; and with the folder, as an environment cannot be moved.
environment_stamp() {
  { echo "$deps/$1" && sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$(environment_file "$1")"; } | sha256sum | cut -c -64
}

is_installed() { [[ $(cat "$deps/$1/.fuseline-stamp" 2>/dev/null) == "$(environment_stamp "$1")" ]]; }

is_pinned_micromamba() { [[ -f $1 && $(sha256sum <"$1") == "$micromamba_sha256 "* ]]; }

fetch_micromamba() {
  local to=$1 partial=$1.partial
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_release/micromamba-linux-64
  local advice='or put micromamba, mamba or conda on PATH'
  say "no micromamba, mamba or conda on PATH; fetching micromamba $micromamba_release"
  mkdir -p "$(dirname "$to")"
  if has curl; then
    curl --fail --silent --show-error --location --retry 3 --output "$partial" "$url"
  elif has wget; then
    wget --no-verbose --tries=3 --output-document "$partial" "$url"
  else
    die "fetching micromamba needs curl or wget; install one, $advice"
  fi || die "cannot fetch $url; check the network and HTTPS_PROXY, $advice"
  if ! is_pinned_micromamba "$partial"; then
    rm -f "$partial"
    die "$url does not have the checksum $micromamba_sha256; check any proxy, $advice"
  fi
  chmod +x "$partial"
  mv "$partial" "$to"
}

# Runs the first package manager there is.
package_manager() {
  local name
  for name in micromamba mamba conda; do
    if has "$name"; then
      "$name" "$@"
      return
    fi
  done
  MAMBA_ROOT_PREFIX=$deps/micromamba "$deps/bin/micromamba" "$@"
}

# Licence texts lie in the package cache, which may be cleaned. scripts/bundle needs them for as long as it is used.
keep_licenses() {
  local record package
  for record in "$1"/conda-meta/*.json; do
    [[ -f $record ]] || continue
    package=$(sed -n '/"extracted_package_dir"/{s/.*: "\(.*\)".*/\1/p;q}' "$record")
    [[ -d $package/info/licenses ]] || continue
    mkdir -p "$1/share/licenses/conda"
    cp -rT "$package/info/licenses" "$1/share/licenses/conda/${package##*/}"
  done
}

create_environment() {
  local name=$1 prefix=$deps/$1 file
  ! is_installed "$name" || return 0 # Another ./dev did it while this one waited.
  file=$(environment_file "$name")
  if [[ -d $prefix/conda-meta ]]; then
    rm -rf "$prefix"
  elif [[ -e $prefix ]]; then
    rmdir "$prefix" 2>/dev/null || die "$prefix is in the way, and is no conda environment; move or remove it"
  fi
  has micromamba || has mamba || has conda || is_pinned_micromamba "$deps/bin/micromamba" ||
    fetch_micromamba "$deps/bin/micromamba"
  say "installing ${file##*/} in $prefix"
  # Each manager has its own flag for "yes", but all read these variables. The user's own channels come after
  # conda-forge: "nodefaults" in the file would shut them out, but conda 26.7 takes it for a channel's name.
  # With --quiet, micromamba would hide its errors too.
  if ! CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true CONDA_CHANNEL_PRIORITY=strict PYTHONNOUSERSITE=1 PYTHONPATH='' \
    PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore \
    package_manager env create --prefix "$prefix" --file "$file" >"$prefix.log" 2>&1; then
    tail -n 40 "$prefix.log" >&2
    die "cannot install ${file##*/}; see the message above, or all of $prefix.log, and run this again to retry"
  fi
  keep_licenses "$prefix"
  environment_stamp "$name" >"$prefix/.fuseline-stamp"
}

install_environment() { is_installed "$1" || locked "$deps/.lock" create_environment "$1"; }

# in_environment NAME COMMAND...: the environment's programs come first, and Python sees only its packages.
in_environment() { PATH=$deps/$1/bin:$PATH PYTHONNOUSERSITE=1 env -u PYTHONHOME -u PYTHONPATH "${@:2}"; }
