/**
 * Declares every command and option. Implementations are imported dynamically, so that client commands start quickly.
 */
import { createRequire } from 'node:module'
import { printable } from '@chainmesh/core/internal/text'
import { Argument, Command, Option } from 'commander'
import {
  addClientCommand,
  addServerCommand,
  createAbortableAction,
  createDataDirOption,
  createJsonOption,
  createPassphraseFileOption,
  createServerAction
} from './command-builders.js'
import * as defaults from './defaults.js'
import {
  appendValue,
  parseDuration,
  parseExportArguments,
  parseWaitLevel,
  parsePath,
  createIntegerParser
} from './option-parsers.js'
import { resolveRpcUrl } from './rpc-url.js'
import { addSettings, listLeafCommands } from './settings.js'
import { createShutdownSignal } from './shutdown.js'

/** Each node is a process with its own worker threads, which limits what one machine can run. */
const MAX_DEVNET_NODES = 64
/** The devnet stores every transfer id in a `Set`, whose maximum size is about 16 million. */
const MAX_DEVNET_TXS = 5_000_000
/** The store keys heights with 32 bits. */
const MAX_BLOCK_COUNT = 2 ** 32 - 1
/** Each snapshot is a copy of the state, so this many exceed any disk that a node is likely to have. */
const MAX_RETAINED_SNAPSHOTS = 1_000_000

export function createProgram(): Command {
  const { version } = createRequire(import.meta.url)('../package.json')
  const root = new Command('chainmesh')
    .description('Run and use a ledger on the Chainmesh network layer')
    .version(version)
    .configureOutput({ outputError: (text, write) => write(`${printable(text.trim().replaceAll('\n', ' '), 1000)}\n`) })
  addNetworkCommands(root.commandsGroup('Run a network:'))
  addClientCommands(root.commandsGroup('Use a node:'))
  addSnapshotCommands(root)
  addSettings(root)
  // Hooks run in order of registration, and this one needs the values from the environment and the config file.
  for (const command of listLeafCommands(root)) {
    if (command.options.some(option => option.name() === 'rpc')) command.hook('preAction', resolveRpcUrl)
  }
  return root
}

function addNetworkCommands(root: Command): void {
  root
    .command('devnet')
    .description('run a local network of real processes, and check that it converges')
    .option('--nodes <count>', 'nodes to start before the late joiner', createIntegerParser(1, MAX_DEVNET_NODES), 4)
    .option('--txs <count>', 'transfers to send', createIntegerParser(0, MAX_DEVNET_TXS), 20_000)
    .option(
      '--dir <directory>',
      'keep data and logs in this new or empty directory (default: a temporary one)',
      parsePath
    )
    .option('--snapshot', 'start the late joiner from a snapshot')
    .option('--keep', 'stay up afterwards, until SIGINT or SIGTERM')
    .addOption(createJsonOption())
    .action(createAbortableAction(async () => (await import('./commands/devnet.js')).runDevnet))

  root
    .command('init')
    .description('create a genesis, an authority and a funded account')
    .addOption(createDataDirOption())
    .option(
      '--authority <address>',
      'a further authority, as printed by chainmesh authority on its machine; may be repeated',
      appendValue
    )
    .addOption(createPassphraseFileOption())
    .addOption(createJsonOption())
    .action(async options => (await import('./commands/init.js')).runInit(options))

  root
    .command('authority')
    .description("print the address of this machine's authority key, creating the key if necessary")
    .addOption(createDataDirOption())
    .addOption(createJsonOption())
    .action(async options => (await import('./commands/keys.js')).runAuthority(options))

  root
    .command('identity')
    .description('print the peer id that a node will have, creating the key if necessary')
    .option('--data-dir <directory>', 'where its identity is kept (default: that of the role)', parsePath)
    .addOption(
      new Option('--role <role>', 'the command that will use it').choices(['node', 'bootstrap']).default('node')
    )
    .addOption(createJsonOption())
    .action(async options => (await import('./commands/keys.js')).runIdentity(options))

  addServerCommand(root, 'node', defaults.ANY_LOOPBACK_PORT)
    .description('run a ledger node')
    .addOption(createDataDirOption())
    .addOption(
      new Option('--genesis <file>', 'join the network of this genesis').argParser(parsePath).conflicts('network')
    )
    .option('--network <hash>', 'join the network with this hash, fetching its genesis from a peer')
    .option('--bootstrap <multiaddr>', 'a first peer; may be repeated', appendValue)
    .option(
      '--rpc-port <port>',
      'serve JSON-RPC and the status page on this port; 0 picks a free one',
      createIntegerParser(0, 65_535),
      defaults.RPC_PORT
    )
    .option('--propose', 'make blocks, with the authority key in the data directory')
    .option('--min-fee <amount>', 'keep and relay only transfers that pay at least this; blocks may hold any fee', '1')
    .option(
      '--max-pool-bytes <bytes>',
      'the memory for pending transfers, about 1,000 bytes each (default: 256 MiB)',
      createIntegerParser(1000, Number.MAX_SAFE_INTEGER)
    )
    .option(
      '--snapshot <id>',
      'start from the snapshot with this id, which peers serve, instead of replaying every block'
    )
    .option(
      '--snapshot-interval <blocks>',
      'take a snapshot at each multiple of this height, once it is final; 0 takes none (default: 10000)',
      createIntegerParser(0, MAX_BLOCK_COUNT)
    )
    .option(
      '--retain-snapshots <count>',
      'how many snapshots to keep (default: 2)',
      createIntegerParser(1, MAX_RETAINED_SNAPSHOTS)
    )
    .option(
      '--retain-blocks <count>',
      'prune older blocks, but only those that are final and below every kept snapshot (default: keep all)',
      createIntegerParser(1, MAX_BLOCK_COUNT)
    )
    .option(
      '--zmq-pub <endpoint>',
      'publish notifications on tcp://HOST:PORT or ipc://PATH; port 0 picks a free one; may be repeated',
      appendValue
    )
    .option('--zmq-sequence', 'also publish numbered events, on the topic "sequence"')
    .option('--gossip', 'exchange transfers and blocks with stock gossipsub peers')
    .option(
      '--gossip-peer <multiaddr>',
      'stay connected to this gossipsub peer, given with /p2p/<id>; may be repeated',
      appendValue
    )
    .option('--gossip-tx-topic <topic>', 'the topic of transfers (default: /chainmesh/<network>/txs)')
    .option('--gossip-block-topic <topic>', 'the topic of blocks (default: /chainmesh/<network>/blocks)')
    .option('--gossip-unsigned', 'use the signature policy StrictNoSign')
    .option('--gossip-content-ids', 'identify signed messages by the SHA-256 of their data')
    .action(createServerAction(async () => (await import('./commands/node.js')).runNode))

  root
    .command('verify')
    .description("check a stopped node's blocks, indexes, state and queue, and change nothing")
    .addOption(createDataDirOption())
    .addOption(createJsonOption())
    .action(createAbortableAction(async () => (await import('./commands/verify.js')).runVerify))

  addServerCommand(root, 'bootstrap', defaults.BOOTSTRAP_LISTEN)
    .description('run a bootstrap node, which introduces peers and holds no chain')
    .option(
      '--data-dir <directory>',
      'where its identity and address book are kept',
      parsePath,
      defaults.BOOTSTRAP_DIRECTORY
    )
    .option(
      '--rpc-port <port>',
      'serve metrics, probes and the peer methods on this port; 0 picks a free one (default: no HTTP server)',
      createIntegerParser(0, 65_535)
    )
    .action(createServerAction(async () => (await import('./commands/bootstrap.js')).runBootstrap))
}

function addClientCommands(root: Command): void {
  const accountCommand = root.command('account').description('create and list accounts, and read balances')

  addClientCommand(accountCommand, 'new', 'create an account, with its key encrypted')
    .argument('[name]', `the account name (default: "${defaults.MAIN_ACCOUNT}", then "account-2" and so on)`)
    .addOption(createPassphraseFileOption())
    .action(async (name, options) => (await import('./commands/account.js')).runAccountNew(name, options))

  addClientCommand(accountCommand, 'list', 'list the accounts in the data directory').action(async options =>
    (await import('./commands/account.js')).runAccountList(options)
  )

  addClientCommand(accountCommand, 'balance', 'show a confirmed and a pending balance')
    .argument('[account]', 'a name or an address', defaults.MAIN_ACCOUNT)
    .action(async (name, options) => (await import('./commands/account.js')).runAccountBalance(name, options))

  addClientCommand(root, 'send', 'sign a transfer and give it to a node')
    .argument('<to>', 'a name or an address')
    .argument('<amount>', 'a whole number')
    .option('--from <account>', 'the name or address of an account in the data directory', defaults.MAIN_ACCOUNT)
    .option('--fee <amount>', 'paid to the authority that confirms it', '1')
    .option('--allow-high-fee', 'pay a fee that is far above the amount')
    .option(
      '--nonce <nonce>',
      'replace the pending transfer that has this nonce, for a higher fee (default: the next free one)'
    )
    .option(
      '--wait [level]',
      'return once it is confirmed, or with "final" once no reorganisation can undo it',
      parseWaitLevel
    )
    .addOption(
      new Option(
        '--genesis <file>',
        "refuse a node of another network than this genesis (default: the data directory's)"
      )
        .argParser(parsePath)
        .conflicts('network')
    )
    .addOption(createPassphraseFileOption())
    .action(async (to, amount, options) => (await import('./commands/send.js')).runSend(to, amount, options))

  addClientCommand(root, 'tx', 'show a transfer, and whether it is confirmed')
    .argument('<id>', 'as printed by send')
    .action(async (id, options) => (await import('./commands/queries.js')).runTx(id, options))

  addClientCommand(root, 'block', 'show a block')
    .argument('[block]', 'a height or a hash (default: the head)')
    .action(async (blockSelector, options) => (await import('./commands/queries.js')).runBlock(blockSelector, options))

  addClientCommand(root, 'status', "show a node's state, network, head, peers and pool").action(async options =>
    (await import('./commands/queries.js')).runStatus(options)
  )

  addClientCommand(root, 'peers', "list a node's peers, or add, drop, ban or unban one")
    .addArgument(
      new Argument('[action]', 'all but list need the cookie in the data directory')
        .choices(['list', 'add', 'drop', 'ban', 'unban'])
        .default('list')
    )
    .argument('[peer]', 'a multiaddr for add, and otherwise a peer id')
    .option('--duration <time>', 'the length of a ban, such as 90s, 30m, 12h or 7d (default: 1h)', parseDuration)
    .option('--reason <text>', 'the reason for a ban or a drop, which the peer receives too')
    .action(async (action, target, _options, command) =>
      (await import('./commands/peers.js')).runPeers(action, target, command)
    )

  addClientCommand(root, 'watch', 'print blocks and transfers as a node publishes them')
    .option('--zmq <endpoint>', 'the publisher to follow (default: the one that the node names over RPC)')
    .option('--topic <prefix>', 'a topic, or the start of some; may be repeated (default: json-minimal)', appendValue)
    .action(createAbortableAction(async () => (await import('./commands/watch.js')).runWatch))
}

function addSnapshotCommands(root: Command): void {
  const snapshotCommand = root.command('snapshot').description('create, list, export and import snapshots of the state')

  addClientCommand(snapshotCommand, 'create', 'take a snapshot at the head of a running or stopped node').action(
    async options => (await import('./commands/snapshot.js')).runSnapshotCreate(options)
  )

  addClientCommand(snapshotCommand, 'list', "list a running or stopped node's snapshots, newest first").action(
    async options => (await import('./commands/snapshot.js')).runSnapshotList(options)
  )

  snapshotCommand
    .command('export')
    .description("write one of a running or stopped node's snapshots to a new file")
    .usage('[options] [id] <file>')
    .argument('[id]', 'as printed by snapshot list (default: the newest)')
    .argument('[file]', 'the file to create, which must not exist')
    .option('--network <hash>', 'refuse a directory of another network')
    .addOption(createDataDirOption())
    .addOption(createJsonOption())
    .action(async (firstArgument, secondArgument, options) => {
      const target = parseExportArguments(firstArgument, secondArgument)
      await (await import('./commands/snapshot-files.js')).runSnapshotExport(target, options)
    })

  snapshotCommand
    .command('import')
    .description('start a new data directory from an exported snapshot, or move a stopped node forward to it')
    .argument('<file>', 'as written by snapshot export', parsePath)
    .option('--snapshot <id>', 'refuse a file with another snapshot')
    .option('--network <hash>', 'refuse a snapshot of another network')
    .addOption(createDataDirOption())
    .addOption(createJsonOption())
    .action(async (file, options) => {
      const signal = createShutdownSignal()
      await (await import('./commands/snapshot-files.js')).runSnapshotImport(file, options, signal)
    })
}
