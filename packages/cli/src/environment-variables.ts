/** The `CHAINMESH_*` environment variables. Each is named by its key, such as `data-dir`. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { VARIABLE_PREFIX } from './defaults.js'
import { findNearestName } from './nearest-name.js'

/** Keys that exist only as environment variables, without a command-line option. */
const VARIABLE_ONLY_KEYS = ['config', 'passphrase', 'rpc-token']

/** Variables of the libraries, the testkit and the tests, and the version that container images declare. */
const PROJECT_VARIABLE = /^CHAINMESH_(ALLOW_MEMORY_STORE|VERSION|(TESTKIT|TEST|REQUIRE)_\w+)$/

/**
 * Patterns of `NAME=value` that Kubernetes sets for a service, and Docker for a link, whose name starts with
 * `chainmesh`.
 */
const ORCHESTRATOR_VARIABLES = [
  /^\w+_SERVICE_(HOST|PORT(_\w+)?)=/,
  /^\w+_PORT_\d+_(TCP|UDP|SCTP)(_\w+)?=/,
  // A service named chainmesh-rpc sets CHAINMESH_RPC_PORT to this.
  /^\w+_PORT=(tcp|udp|sctp):\/\//,
  /^\w+_NAME=\/[^/]+\/[^/]+$/,
  /^\w+_ENV_\w+=/
]

export function getVariableName(key: string): string {
  return VARIABLE_PREFIX + key.toUpperCase().replaceAll('-', '_')
}

export function readVariable(key: string): string | undefined {
  return readUserVariable(getVariableName(key))
}

/** A misspelt variable would leave its option at the default, which for `allow-peer` is an open network. */
export async function rejectUnknownVariables(optionKeys: Iterable<string>): Promise<void> {
  const keys = [...optionKeys, ...VARIABLE_ONLY_KEYS]
  const knownNames = new Set(keys.map(getVariableName))
  for (const name of Object.keys(process.env)) {
    const normalizedName = name.toUpperCase().replaceAll('-', '_')
    if (!normalizedName.startsWith(VARIABLE_PREFIX) || PROJECT_VARIABLE.test(name)) continue
    if (readUserVariable(name) === undefined) continue
    // The comparison holds for a name that is spelt exactly, and on Windows for one in any case.
    if (knownNames.has(normalizedName) && process.env[normalizedName] === process.env[name]) continue
    const key = normalizedName.slice(VARIABLE_PREFIX.length).toLowerCase().replaceAll('_', '-')
    const nearestName = getVariableName(keys.includes(key) ? key : await findNearestName(key, keys))
    throw new ChainmeshError('BAD_OPTION', `unknown variable ${name}; the nearest is ${nearestName}`)
  }
}

/** Trims the CR that a file with CRLF line ends leaves. An empty variable, or an orchestrator's, counts as unset. */
function readUserVariable(name: string): string | undefined {
  const value = process.env[name]?.trim()
  return !value || ORCHESTRATOR_VARIABLES.some(pattern => pattern.test(`${name}=${value}`)) ? undefined : value
}
