# shellcheck shell=bash
# Trino with the memory and tpch catalogs. Exports TRINO_URL. With TRINO_WORKERS=2 the coordinator only
# coordinates, and that many workers do the work. TRINO_PREFIX names an installation to reuse.
trino_prefix=${TRINO_PREFIX:-$SERVICES/trino-prefix}
[ -d "$trino_prefix/opt/trino-server" ] || micromamba create -q -y -p "$trino_prefix" -c conda-forge trino-server=434 >/dev/null
trino_workers=${TRINO_WORKERS:-0}
trino_port=$(free_port)
export TRINO_URL=http://127.0.0.1:$trino_port

start_trino_node() {
  local node=$SERVICES/trino-$1 port=$2
  shift 2
  mkdir -p "$node/etc/catalog" "$node/plugins"
  for catalog in memory tpch; do
    ln -s "$trino_prefix/opt/trino-server/plugin/$catalog" "$node/plugins/"
    echo "connector.name=$catalog" >"$node/etc/catalog/$catalog.properties"
  done
  printf '%s\n' "$@" "http-server.http.port=$port" "discovery.uri=$TRINO_URL" http-server.log.enabled=false \
    query.max-history=20 query.min-expire-age=10s >"$node/etc/config.properties"
  printf '%s\n' node.environment=test "node.id=$(basename "$node")" node.bind-ip=127.0.0.1 \
    node.internal-address=127.0.0.1 "node.data-dir=$node/data" "plugin.dir=$node/plugins" >"$node/etc/node.properties"
  printf '%s\n' -Xmx3G -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256M -XX:+UseParallelGC \
    -Djdk.attach.allowAttachSelf=true >"$node/etc/jvm.config"
  PATH=$trino_prefix/bin:$PATH "$trino_prefix/opt/trino-server/bin/launcher" run --etc-dir "$node/etc" >"$node/log" 2>&1 &
  stop_later $!
}

start_trino_node coordinator "$trino_port" coordinator=true \
  "node-scheduler.include-coordinator=$([ "$trino_workers" = 0 ] && echo true || echo false)" \
  "query-manager.required-workers=$((trino_workers > 0 ? trino_workers : 1))"
for worker in $(seq "$trino_workers"); do
  start_trino_node "worker$worker" "$(free_port)" coordinator=false
done
timeout 300 bash -c "until curl -s --noproxy '*' $TRINO_URL/v1/info | grep -q '\"starting\":false'; do sleep 0.5; done"
