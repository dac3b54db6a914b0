# shellcheck shell=bash
# PostgreSQL with a password and a certificate of its own. Exports PG_URL, PG_ROOT_CERT and PG_BIN.
if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || ! command -v openssl >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends postgresql openssl >/dev/null
fi
pg_bin=$(dirname "$(find /usr/lib/postgresql -name initdb | sort -V | tail -1)")
pg=$SERVICES/postgres
pg_port=$(free_port)
as_postgres=(setpriv --reuid postgres --regid postgres --clear-groups)
mkdir "$pg"
echo open-sesame >"$pg/password"
new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
openssl req -x509 "${new_key[@]}" -subj /CN=root -keyout "$pg/root.key" -out "$pg/root.crt" 2>/dev/null
openssl req -x509 "${new_key[@]}" -subj /CN=server -keyout "$pg/server.key" -out "$pg/server.crt" \
  -CA "$pg/root.crt" -CAkey "$pg/root.key" \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
chown -R postgres "$pg"
(cd / && "${as_postgres[@]}" "$pg_bin/initdb" -D "$pg/data" -U postgres -A scram-sha-256 --pwfile "$pg/password" \
  -E UTF8 --locale C.UTF-8 --no-sync >/dev/null)
"${as_postgres[@]}" "$pg_bin/postgres" -D "$pg/data" -h 127.0.0.1 -p "$pg_port" -k "$pg" -c fsync=off \
  -c max_connections=300 -c ssl=on -c ssl_cert_file="$pg/server.crt" -c ssl_key_file="$pg/server.key" \
  >"$pg/log" 2>&1 &
stop_later $!
timeout 60 bash -c "until '$pg_bin/pg_isready' -q -h 127.0.0.1 -p $pg_port; do sleep 0.1; done"
export PG_BIN=$pg_bin PG_URL=postgres://postgres:open-sesame@127.0.0.1:$pg_port/postgres PG_ROOT_CERT=$pg/root.crt
