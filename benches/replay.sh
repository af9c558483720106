#!/usr/bin/env bash
# Times `catraca replay` on two generated access logs, one four times as long as the other. It needs GNU time.
#
#   benches/replay.sh [CATRACA]
set -euo pipefail
cd "$(dirname "$0")/.."

[[ $# -gt 0 ]] || cargo build --release -p catraca-cli
catraca=${1:-target/release/catraca}
log=$(mktemp)
trap 'rm -f "$log"' EXIT

for lines in 1000000 4000000; do
    # 200 requests a second, from 50,000 addresses of which a few send most, over eight of the preset's routes.
    awk -v lines="$lines" 'BEGIN {
        routes = split("GET /app/accounts/7/dashboard,GET /api/v1/accounts/7/conversations/31/messages," \
            "GET /packs/app.js,GET /api/v1/accounts/7/contacts/search?q=ana,POST /api/v1/widget/conversations," \
            "GET /widget?website_token=w,GET /api/v2/accounts/7/reports.json,POST /auth/sign_in", route, ",")
        for (n = 0; n < lines; n++) {
            client = int(50000 * rand() ^ 3); second = int(n / 200)
            printf "198.18.%d.%d - - [15/Nov/2023:%02d:%02d:%02d +0000] \"%s HTTP/1.1\" 200 512 \"-\" \"%s\"\n",
                client / 256, client % 256, second / 3600, second / 60 % 60, second % 60,
                route[1 + int(routes * rand())], "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
        }
    }' >"$log"
    sync "$log"
    command time -f '%e %M' "$catraca" replay --preset chatwoot "$log" 2>&1 >/dev/null |
        awk -v lines="$lines" '{ printf "%d lines: %d a second, %d MiB\n", lines, lines / $1, $2 / 1024 }'
done
