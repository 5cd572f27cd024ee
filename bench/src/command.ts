import { fileURLToPath } from 'node:url'

/** The `chainmesh` command's script. */
export const COMMAND: string = fileURLToPath(new URL('../../bin/chainmesh.js', import.meta.url))
