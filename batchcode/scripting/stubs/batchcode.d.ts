// Types for batch scripts. They are global: name this file in a `/// <reference path="..." />` line.
// `batchcode help scripts` has the rules.

type MixCodeBatchScript = (batch: MixCodeBatchApi) => void | Promise<void>;

interface MixCodeBatchApi {
  /** Makes or reuses the session `name`, and queues its input. Nothing runs until the script ends. */
  openTab(options: MixCodeBatchTabOptions): void;
  /** The words after `--`. */
  args(): string[];
  /** `--workdir`, or else the folder that batchcode was started in. */
  currentWorkdir(): string;
  /** The folder of the entry script. */
  scriptDir(): string;
  /** Whether that session existed when the batch began. */
  tabExists(name: string): boolean;
  listTabs(): MixCodeBatchTab[];
  /** One entry for each model profile, disabled ones too. */
  listModels(): MixCodeBatchModel[];
  /** A model's ID as `provider/modelId`. Throws if no enabled profile has it. */
  resolveModel(query: string): string;
  /** Fills in each `{name}`; `{{` and `}}` are literal braces. */
  render(template: string, variables?: Record<string, unknown>): string;
}

interface MixCodeBatchTabOptions {
  /** The session's name, with `-` for each `/`. */
  name: string;
  prompt?: string | null;
  /** Prompts and commands that run in order. Not together with `prompt`. */
  prompts?: readonly string[] | null;
  /** Only for a new session. */
  workdir?: string | null;
  /** A profile's name, `provider/modelId` or a model's ID. */
  model?: string | null;
  thinking?: "off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" | null;
  /** Tokens, such as 32000 or "32k", or "reset". */
  contextLimit?: number | string | null;
  /** Replaces the identity text. It needs a new session, or the mode "delete". */
  systemPrompt?: string | null;
  /** What happens to a session that exists; the default is "append". */
  mode?: "append" | "clear" | "delete" | null;
}

interface MixCodeBatchTab {
  name: string;
  sessionId: string;
  workdir: string | null;
  model: string;
}

interface MixCodeBatchModel {
  /** What `model` takes to choose this very profile. */
  id: string;
  provider: string;
  modelId: string;
  /** The profile's name. */
  displayName: string;
  /** 0 if the profile does not say. */
  contextWindow: number;
  reasoning: boolean;
}
