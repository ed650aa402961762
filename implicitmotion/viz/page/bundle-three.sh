#!/usr/bin/env bash
# Rebuilds three.min.js: the parts of three.js that the viewer uses. Needs Node.js 26; users do not.
set -euo pipefail
three=0.188.0 esbuild=0.28.2
out="$(cd "$(dirname "$0")" && pwd)/three.min.js"
build="$(mktemp -d)"
trap 'rm -rf "$build"' EXIT
cd "$build"
npm install --silent --prefix . "three@$three" "esbuild@$esbuild"
# The sources, unlike the built module, let the bundler drop all that is not used.
npx esbuild --bundle --minify --global-name=THREE --legal-comments=none --outfile="$out" \
    --alias:three=./node_modules/three/src/Three.Core.js \
    --banner:js="/* three.js $three, built by bundle-three.sh.

$(cat node_modules/three/LICENSE)
*/" <<'JS'
export { Box3, PerspectiveCamera, Vector3 } from "three";
export { OrbitControls } from "./node_modules/three/examples/jsm/controls/OrbitControls.js";
JS
