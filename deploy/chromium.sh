#!/usr/bin/env bash
# Unpacks Debian's Chromium under .tools/, unless it is there, and prints the folder of its program.
# conda-forge has no Chromium. This needs apt, but not root, and leaves the system as it is.
set -euo pipefail
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/chromium

if [[ ! -e $prefix/installed ]]; then
  command -v apt-get >/dev/null || exit 1
  echo "Unpacking chromium from Debian's packages into $prefix" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix"/{bin,root,apt/lists/partial,apt/archives/partial}
  apt=(apt-get -qq -o "Dir::State::Lists=$prefix/apt/lists" -o "Dir::Cache=$prefix/apt"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2
  "${apt[@]}" install --yes --download-only --no-install-recommends chromium fonts-dejavu-core >&2
  for package in "$prefix"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$prefix/root"
  done
  rm -r "$prefix/apt"
  # Ubuntu's package of this name only points to a snap.
  [[ -x $prefix/root/usr/lib/chromium/chromium ]] || exit 1

  cat >"$prefix/fonts.conf" <<FONTS
<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir>$prefix/root/usr/share/fonts</dir>
  <cachedir>$prefix/font-cache</cachedir>
</fontconfig>
FONTS
  cat >"$prefix/bin/chromium" <<'LAUNCHER'
#!/usr/bin/env bash
prefix=$(cd "$(dirname "$0")/.." && pwd)
libraries=$(printf '%s:' "$prefix"/root/{,usr/}lib/*-linux-gnu{,/pulseaudio})
export LD_LIBRARY_PATH=${libraries%:} FONTCONFIG_FILE=$prefix/fonts.conf
exec "$prefix/root/usr/lib/chromium/chromium" "$@"
LAUNCHER
  chmod +x "$prefix/bin/chromium"
  touch "$prefix/installed"
fi
echo "$prefix/bin"
