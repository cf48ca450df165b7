# Makes this host a machine of a Slipway cluster. The token reaches no program's arguments.
main() {
	set -eu
	: "${SLIPWAY_TOKEN:?is not set; run the whole line that slipway join-command prints}"
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	# /tmp may be mounted noexec.
	dir=$($sudo mktemp -d /var/lib/slipway-join.XXXXXX)
	trap '$sudo rm -rf "$dir"' EXIT
	echo "Authorization: Bearer $SLIPWAY_TOKEN" |
		$sudo curl -sSk --pinnedpubkey '@PIN@' -H @- -w '%{http_code}' -o "$dir/slipway" "https://@ADDRESS@/v1/agent?machine=$(uname -m)" |
		grep -qx 200 || { $sudo head -c 500 "$dir/slipway" >&2; exit 1; }
	$sudo chmod 755 "$dir/slipway"
	echo "$SLIPWAY_TOKEN" | $sudo "$dir/slipway" agent join '@ADDRESS@' '@AUTHORITY@' "${SLIPWAY_NODE_ADDRESS:-}"
}
main
