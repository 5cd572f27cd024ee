/** The entry point that the devnet forks: the `chainmesh` command, independent of how this package was installed. */
import { VARIABLE_PREFIX } from '../defaults.js'
import { run } from '../index.js'

// The user's environment configures a real node, and could connect the devnet to that node's network.
for (const name of Object.keys(process.env)) if (name.startsWith(VARIABLE_PREFIX)) delete process.env[name]

await run(process.argv.slice(2))
