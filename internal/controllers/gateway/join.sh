# Joins this host to a Slipway cluster. The token never appears in the arguments of a process.
main() {
	set -eu
	: "${SLIPWAY_TOKEN:?is not set; run the whole line that slipway join-command prints}"
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	download=$(mktemp)
	# /tmp may be mounted noexec.
	dir=$($sudo mktemp -d /var/lib/slipway-join.XXXXXX)
	trap '$sudo rm -rf "$dir" "$download"' EXIT
	status=$(echo "Authorization: Bearer $SLIPWAY_TOKEN" |
		curl -sSk --pinnedpubkey '@PIN@' -H @- -w '%{http_code}' -o "$download" "https://@ADDRESS@/v1/agent?machine=$(uname -m)")
	[ "$status" = 200 ] || { head -c 500 "$download" >&2; exit 1; }
	$sudo install -m 755 "$download" "$dir/slipway"
	printf '%s\n' "$SLIPWAY_TOKEN" "${https_proxy:-${HTTPS_PROXY:-}}" "${no_proxy:-${NO_PROXY:-}}" |
		$sudo "$dir/slipway" agent join '@ADDRESS@' '@AUTHORITY@' "${SLIPWAY_NODE_ADDRESS:-}"
}
main
