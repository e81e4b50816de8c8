#!/usr/bin/env bash
# Prints a folder whose lib/ holds Cassandra's jars: $CASSANDRA_HOME, or else one that it fills from
# Maven Central, in the user's cache. The sandbox carries a copy of this script, so it needs no other.
set -euo pipefail
version=${CASSANDRA_VERSION:-5.0.9}
home=${CASSANDRA_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/shardmill/cassandra-$version}

if [[ -z ${CASSANDRA_HOME:-} && ! -d $home/lib ]]; then
  if ! command -v mvn >/dev/null; then
    cat >&2 <<MESSAGE
Cassandra was not found, and could not be installed. Either:
  - set CASSANDRA_HOME to an unpacked Cassandra 5.0: https://cassandra.apache.org/_/download.html
  - put Maven's mvn on PATH, with which it is fetched
MESSAGE
    exit 1
  fi
  echo "Installing Cassandra $version from Maven Central into $home" >&2
  mkdir -p "$home"
  work=$(mktemp -d "$home/fetching.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  # The parent's versions of the libraries are the ones that Cassandra is released with.
  cat >"$work/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardmill</groupId><artifactId>cassandra</artifactId><version>1</version>
  <dependencyManagement><dependencies><dependency>
    <groupId>org.apache.cassandra</groupId><artifactId>cassandra-parent</artifactId>
    <version>$version</version><type>pom</type><scope>import</scope>
  </dependency></dependencies></dependencyManagement>
  <dependencies><dependency>
    <groupId>org.apache.cassandra</groupId><artifactId>cassandra-all</artifactId>
    <version>$version</version>
  </dependency></dependencies>
</project>
POM
  mvn -q -B -f "$work/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=lib >&2
  # Another copy of this script may have finished first.
  [[ -d $home/lib ]] || mv "$work/lib" "$home/"
fi
echo "$home"
