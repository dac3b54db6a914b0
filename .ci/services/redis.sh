# shellcheck shell=bash
# Redis on a plain port and on a TLS port. Exports REDIS_URL, REDIS_TLS_URL and REDIS_CERT.
if ! command -v redis-server >/dev/null || ! command -v openssl >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends redis-server openssl >/dev/null
fi
redis=$SERVICES/redis
redis_port=$(free_port)
redis_tls_port=$(free_port)
mkdir "$redis"
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=redis -keyout "$redis/key" -out "$redis/cert" \
  -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
redis-server --bind 127.0.0.1 --port "$redis_port" --save "" --dir "$redis" --tls-port "$redis_tls_port" \
  --tls-cert-file "$redis/cert" --tls-key-file "$redis/key" --tls-auth-clients no >"$redis/log" 2>&1 &
stop_later $!
timeout 60 bash -c "until redis-cli -h 127.0.0.1 -p $redis_port ping >/dev/null 2>&1; do sleep 0.1; done"
export REDIS_URL=redis://127.0.0.1:$redis_port REDIS_TLS_URL=rediss://127.0.0.1:$redis_tls_port REDIS_CERT=$redis/cert
