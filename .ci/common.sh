# What .ci/run and .ci/full share. Source it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

# The tests start hundreds of processes, which can share compiled code.
export NODE_COMPILE_CACHE="$temporary_directory/compile-cache"

print_step () { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
run_as_root () { if [ "$EUID" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

install_programs () {
  micromamba create --yes --quiet --prefix "$temporary_directory/redis" --channel conda-forge redis-server
  if ! /usr/bin/python3 -c 'import zmq' 2>/dev/null || ! command -v chromium >/dev/null; then
    run_as_root apt-get update --quiet
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends python3-zmq chromium
  fi
}

# It mostly waits for downloads, so it runs beside the next steps.
start_installing_programs () {
  install_programs >"$temporary_directory/programs.log" 2>&1 &
  installer_pid=$!
}

wait_for_programs () {
  print_step 'Install Redis, python3-zmq and Chromium'
  wait "$installer_pid" || { cat "$temporary_directory/programs.log"; exit 1; }
  export PATH="$PATH:$temporary_directory/redis/bin"
  # The tests that need these now fail without them, instead of being skipped.
  export CHAINMESH_REQUIRE_REDIS=1 CHAINMESH_REQUIRE_PYZMQ=1 CHAINMESH_REQUIRE_CHROMIUM=1
}

# Only these four programs go on the PATH, so that the environment's others shadow none of the system's.
install_python_peer_programs () {
  local directory="$temporary_directory/python-peer"
  micromamba create --yes --quiet --prefix "$directory/environment" --channel conda-forge \
    kubo 'python>=3.12' protobuf libprotobuf cryptography ruff
  mkdir "$directory/bin"
  ln --symbolic "$directory"/environment/bin/{ipfs,protoc,python3,ruff} "$directory/bin"
  export PATH="$directory/bin:$PATH" CHAINMESH_REQUIRE_KUBO=1
}

# Unpacks Debian's package instead of installing it, which would start a Prometheus server.
install_promtool () {
  local directory="$temporary_directory/prometheus"
  mkdir "$directory"
  run_as_root apt-get update --quiet
  (cd "$directory" && apt-get download --quiet prometheus && dpkg-deb --extract prometheus_*.deb .)
  export PATH="$directory/usr/bin:$PATH"
}
