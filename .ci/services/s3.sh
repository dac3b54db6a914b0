# shellcheck shell=bash
# SeaweedFS as an S3 server, with the bucket `shared`. Exports S3_ENDPOINT, S3_ACCESS_KEY and S3_SECRET_KEY.
seaweed=${XDG_CACHE_HOME:-$HOME/.cache}/rowmake-ci/seaweedfs
[ -x "$seaweed/bin/weed" ] || micromamba create -q -y -p "$seaweed" -c conda-forge seaweedfs
s3=$SERVICES/s3
mkdir "$s3"
s3_ports=()
for part in master volume filer s3; do
  s3_port=$(free_port)
  s3_ports+=("-$part.port=$s3_port" "-$part.port.grpc=$(free_port)")
done
export S3_ENDPOINT=http://127.0.0.1:$s3_port S3_ACCESS_KEY=rowmake S3_SECRET_KEY=only-for-tests
(cd "$s3" && AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY AWS_SECRET_ACCESS_KEY=$S3_SECRET_KEY exec "$seaweed/bin/weed" server -dir=. \
  -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=32 \
  -volume.preStopSeconds=0 -s3 -s3.port.iceberg=0 "${s3_ports[@]}") >"$s3/log" 2>&1 &
stop_later $!
s3_put() {
  curl -fs -o /dev/null --noproxy '*' --max-time 10 -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u "$S3_ACCESS_KEY:$S3_SECRET_KEY" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "${@:2}" "$S3_ENDPOINT/$1"
}
for _ in $(seq 240); do
  s3_put shared || true
  if s3_put shared/ready --data-binary @"$s3/log"; then break; fi
  sleep 0.5
done
