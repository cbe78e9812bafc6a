import { type CommandId, commands, execute, isEnabled } from "../commands";
import { classes } from "../format";
import { useStore } from "../store";
import { Icon, type IconName } from "./Icon";

const KEY_NAMES: Record<string, string> = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Escape: "Esc",
};

export const keyName = (id: CommandId) => KEY_NAMES[commands[id].keys[0]] ?? commands[id].keys[0];

export function CommandButton(props: { id: CommandId; icon: IconName; text?: string; primary?: boolean }) {
  const store = useStore();
  const { label } = commands[props.id];
  return (
    <button
      type="button"
      class={classes("tool", props.text && "labelled", props.primary && "primary")}
      title={`${label} (${keyName(props.id)})`}
      aria-label={label}
      // Not `disabled`, which would drop the focus and with it the keys.
      aria-disabled={!isEnabled(store, props.id)}
      onClick={() => execute(store, props.id)}
    >
      <Icon name={props.icon} />
      {props.text && <span>{props.text}</span>}
    </button>
  );
}
