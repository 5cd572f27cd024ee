import { homedir } from 'node:os'
import { join } from 'node:path'

/** Similar to Ethereum's 8545, without conflicting with it. The default of both nodes and clients. */
export const RPC_PORT = 8645

export const VARIABLE_PREFIX = 'CHAINMESH_'
export const TOKEN_VARIABLE = `${VARIABLE_PREFIX}RPC_TOKEN`

/** The admin secret of a running node, in its data directory. Bitcoin Core uses the same name. */
export const COOKIE_FILE = '.cookie'

export const NODE_DIRECTORY = join(homedir(), '.chainmesh')
export const BOOTSTRAP_DIRECTORY = join(homedir(), '.chainmesh-bootstrap')

/**
 * By default a node listens on loopback only. Peers learn its address through discovery, so the port may be ephemeral.
 */
export const ANY_LOOPBACK_PORT = '/ip4/127.0.0.1/tcp/0'
/** A bootstrap node's address appears in other nodes' configuration, so its port is fixed. */
export const BOOTSTRAP_LISTEN = '/ip4/127.0.0.1/tcp/8646'

/** The account that `init` funds, and the default of commands that take an account. */
export const MAIN_ACCOUNT = 'main'
/** Enough for any test network, and still a readable number. */
export const INITIAL_BALANCE = 1_000_000_000n
