/** The options and actions that several commands share. */
import { Option } from 'commander'
import * as defaults from './defaults.js'
import { appendValue, createIntegerParser, parsePath } from './option-parsers.js'
import { createShutdownSignal } from './shutdown.js'
import { captureSighup } from './sighup.js'
import type { Command } from 'commander'

type LoadCommand<Options> = () => Promise<(options: Options, signal: AbortSignal) => Promise<void>>

/** Creates the action of a command that runs until shutdown. The signal may abort while its module is loading. */
export function createAbortableAction<Options>(
  loadCommand: LoadCommand<Options>,
  signalNames?: string[]
): (options: Options) => Promise<void> {
  return async options => {
    const signal = createShutdownSignal(signalNames)
    try {
      await (
        await loadCommand()
      )(options, signal)
    } catch (error) {
      if (error !== signal.reason) throw error
    }
  }
}

/** Like `createAbortableAction`, but SIGHUP does not terminate the command: `reloadTokenOnSighup` handles it. */
export function createServerAction<Options>(loadCommand: LoadCommand<Options>): (options: Options) => Promise<void> {
  return async options => {
    captureSighup()
    await createAbortableAction(loadCommand, ['SIGINT', 'SIGTERM'])(options)
  }
}

export function addServerCommand(parent: Command, name: string, defaultListen: string): Command {
  return parent
    .command(name)
    .option('--listen <multiaddr>', `where peers can connect; may be repeated (default: ${defaultListen})`, appendValue)
    .option(
      '--announce <multiaddr>',
      'the address to advertise instead, as behind a forwarded port; may be repeated',
      appendValue
    )
    .option('--tls-cert <file>', 'the PEM certificate chain of a --listen address that ends in /tls/ws', parsePath)
    .option('--tls-key <file>', 'its private key; both are read again when they change', parsePath)
    .option(
      '--trusted-peer <multiaddr>',
      'always keep this peer, given with /p2p/<id>, or by id if it dials us; may be repeated',
      appendValue
    )
    .option('--private-peer <id>', "never pass on this peer's address; may be repeated", appendValue)
    .option('--allow-peer <id>', 'close the network to all but these and trusted peers; may be repeated', appendValue)
    .option('--rpc-host <address>', 'serve HTTP on this address; beyond loopback it needs a token', '127.0.0.1')
    .option('--rpc-allowed-host <name>', 'a host name by which HTTP clients reach it; may be repeated', appendValue)
    .option(
      '--rpc-allowed-origin <origin>',
      'a site whose pages may call it, such as https://example.org; may be repeated',
      appendValue
    )
    .addOption(createTokenFileOption())
    .addOption(
      new Option('--log-level <level>', 'how much to log')
        .choices(['debug', 'info', 'warn', 'error', 'silent'])
        .default('info')
    )
    .addOption(
      new Option('--log-format <format>', 'auto is text on a terminal, and JSON elsewhere')
        .choices(['auto', 'text', 'json'])
        .default('auto')
    )
    .addOption(createJsonOption())
}

/** All client commands accept the same options, so that a script can pass one set to each. */
export function addClientCommand(parent: Command, name: string, description: string): Command {
  return parent
    .command(name)
    .description(description)
    .addOption(
      new Option('--rpc <url>', 'the node to call (default: the one at --rpc-host and --rpc-port)').conflicts([
        'rpcHost',
        'rpcPort'
      ])
    )
    .option('--rpc-host <address>', 'where the node serves JSON-RPC (default: 127.0.0.1)')
    .option('--rpc-port <port>', `its port (default: ${defaults.RPC_PORT})`, createIntegerParser(0, 65_535))
    .option('--network <hash>', 'refuse a node of another network')
    .addOption(createTokenFileOption())
    .addOption(createDataDirOption())
    .addOption(createJsonOption())
}

export function createDataDirOption(): Option {
  return new Option('--data-dir <directory>', 'where keys and the chain are kept')
    .argParser(parsePath)
    .default(defaults.NODE_DIRECTORY)
}

export function createPassphraseFileOption(): Option {
  return new Option(
    '--passphrase-file <file>',
    'read the passphrase from its first line (default: CHAINMESH_PASSPHRASE, or a prompt)'
  ).argParser(parsePath)
}

function createTokenFileOption(): Option {
  return new Option(
    '--rpc-token-file <file>',
    `read the RPC token from its first line (default: ${defaults.TOKEN_VARIABLE}, or none)`
  ).argParser(parsePath)
}

export function createJsonOption(): Option {
  return new Option('--json', 'print the result as one line of JSON')
}
