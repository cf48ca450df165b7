# Reads a Go coverage profile, and prints the share of statements that ran in each package and in total.
# A block is listed once for each binary that contains it, and counts if any of them ran it.
NR > 1 {
	statements[$1] = $2
	if ($3 > 0) ran[$1] = 1
}
END {
	for (block in statements) {
		package = block
		sub(/^slipway\.dev\/slipway\//, "", package)
		sub(/\/[^\/]*$/, "", package)
		all[package] += statements[block]
		total += statements[block]
		if (block in ran) {
			covered[package] += statements[block]
			total_covered += statements[block]
		}
	}
	for (package in all) {
		if (all[package] > 0) printf "%5.1f%%  %s\n", 100 * covered[package] / all[package], package | "sort -k2"
	}
	close("sort -k2")
	printf "%5.1f%%  of %d statements\n", 100 * total_covered / total, total
}
